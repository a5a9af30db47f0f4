"""Reads the rows of a Parquet file, with its values as they were written. It needs pyarrow."""

import io
from collections.abc import Callable, Iterator
from typing import Any

import pandas as pd
import pyarrow as pa
from pyarrow.parquet import ParquetFile

BATCH = 256  # rows that are unpacked between checks of the memory


def records(
    content: bytes, uses: Callable[[str], bool], check_size: Callable[[int, int], None]
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each row's place and used columns. The first row has the others too, as a sample of them.

    A damaged file raises OSError.
    """
    try:
        file, batches, size = ParquetFile(io.BytesIO(content)), [], 0
        names = file.schema_arrow.names
        used = list(filter(uses, names)) or names[:1]
        for batch in file.iter_batches(BATCH, columns=used, use_pandas_metadata=True):
            check_size(file.metadata.num_rows, size := size + batch.nbytes)
            batches.append(batch)
        if not file.metadata.num_rows:
            return
        (sample,) = _as_written(pa.table(next(file.iter_batches(1)))).to_pylist()
        # Arrow's types keep whole numbers whole in a column with gaps.
        table = _as_written(pa.Table.from_batches(batches)).to_pandas(types_mapper=pd.ArrowDtype)
    except pa.ArrowException as error:
        raise OSError(error) from error
    if any(table.index.names):
        table = table.reset_index(allow_duplicates=True)
    sample.pop("__index_level_0__", None)  # pandas' row numbers
    for number, (_, *row) in enumerate(table.itertuples(name=None), 1):
        cells = (None if cell is pd.NA or cell != cell else cell for cell in row)
        record = dict(zip(table.columns, cells, strict=True))
        yield f"row {number}", sample | record if number == 1 and used != names else record


def _as_written(table: Any) -> Any:
    """An Arrow table with dates and decimals as text, and with float32's 0.1 as Python's 0.1."""

    def retyped(kind: Any, short_float: Any) -> Any:
        if pa.types.is_struct(kind):
            return pa.struct([(field.name, retyped(field.type, short_float)) for field in kind])
        if isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
            return pa.large_list(retyped(kind.value_type, short_float))
        if pa.types.is_temporal(kind) or pa.types.is_decimal(kind):
            return pa.string()
        return short_float if kind == pa.float32() else kind

    schema = table.schema
    for short_float in pa.string(), pa.float64():  # text has the fewest digits that fit the float
        table = table.cast(pa.schema(retyped(pa.struct(schema), short_float), schema.metadata))
    return table
