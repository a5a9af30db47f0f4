"""Where the built-in configuration is, and what its presets are for."""

from pathlib import Path

# A wheel has conf/ inside the package; a checkout has it beside, and may be installed editable.
_PACKAGE = Path(__file__).resolve().parents[1]
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").exists() else _PACKAGE.parent / "conf"


def descriptions() -> dict[str, str]:
    """What each preset is for, from the comment on its file's second line."""
    files = sorted(CONF.joinpath("sweep").glob("*.yaml"))
    return {file.stem: file.read_text().splitlines()[1].removeprefix("# ") for file in files}
