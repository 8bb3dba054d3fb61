"""Records as Arrow tables."""

import types
import typing
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, Literal

import pyarrow as pa
import pyarrow.compute as pc

from trainlab.store.records import FORMAT_VERSION, Record

FORMAT_KEY = b"trainlab format"  # files of format 1 lack it

_SCALARS = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}


@cache
def schema(record: type[Record]) -> pa.Schema:
    fields = [(name, _arrow_type(field.annotation)) for name, field in record.model_fields.items()]
    return pa.schema(fields, metadata={FORMAT_KEY: str(FORMAT_VERSION)})


def _arrow_type(annotation: Any) -> pa.DataType:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Literal:
        return pa.string()
    if origin is tuple:
        return pa.list_(_arrow_type(arguments[0]))
    if origin is dict:
        return pa.map_(*map(_arrow_type, arguments))
    if origin in (types.UnionType, typing.Union):
        return _arrow_type(arguments[0])
    return _SCALARS.get(annotation) or pa.struct(schema(annotation))


def spread(table: pa.Table, keys: Mapping[str, Iterable[str]] = {}) -> pa.Table:
    """With a column for each entry of its maps: those in `keys`, or else all that occur."""
    columns = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_map(column.type):
            maps = column.combine_chunks()
            for key in keys[name] if name in keys else maps.keys.unique().to_pylist():
                columns[key] = pc.map_lookup(maps, key, "first")
        else:
            columns[name] = column
    return pa.table(columns)
