"""Tells a sound stored file from a damaged one. Each check raises ValueError at damage."""

import io
import json
import zipfile
import zlib
from typing import Any

# What reading a damaged file raises. Anything else, such as MemoryError, is no fault of the file.
DAMAGE = (ValueError, LookupError, TypeError, AttributeError)


def checksum(record: dict[str, Any]) -> str:
    """Returns the CRC-32 of a record's JSON, as eight hexadecimal digits."""
    return f"{zlib.crc32(json.dumps(record, separators=(',', ':')).encode()):08x}"


def require(holds: object, otherwise: str) -> None:
    """Raises ValueError with the message `otherwise`, unless `holds` is true."""
    if not holds:
        raise ValueError(otherwise)


def check_archive(content: bytes) -> None:
    """Checks the CRCs in a file that `torch.save` wrote, which `torch.load` does not."""
    try:
        broken = zipfile.ZipFile(io.BytesIO(content)).testzip()
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError) as error:
        raise ValueError(error) from error
    require(not broken, "its checksum is wrong")
