"""Reading format 1, which knew only classifiers, as format 2. The files themselves never change."""

import math
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from trainlab.store.records import ACCURACY

Json = dict[str, Any]

_SCORES = [f"{split}_{name}" for split in ("train", "val", "test") for name in ("loss", "accuracy")]
_LATER_SETTINGS = {"loss": "cross_entropy", "clip": 0.0, "compile": False}
# The columns that each of format 2's is made from.
_SOURCES = {
    "scores": _SCORES,
    "history": ["history"],
    "curves": ["curves"],
    "named_fingerprint": ["fingerprint"],
}


def manifest(stored: Json) -> Json:
    for study in (study for study in stored["studies"] if "task" not in study):
        study |= {"task": "classification", "metric": ACCURACY, "tracked": ACCURACY}
        shares = [cell.pop("commonest_share", None) for cell in study["cells"]]
        study["trivial"] = "the commonest class" if any(shares) else "chance"
        study["levels"] |= {"loss": {"cross_entropy": {}}, "metric": {"accuracy": {}}}
        for cell, share in zip(study["cells"], shares, strict=True):
            trivial = {"accuracy": share or 1 / cell["classes"], "loss": math.log(cell["classes"])}
            cell["trivial"] = {f"{s}_{k}": v for s in ("val", "test") for k, v in trivial.items()}
            cell["settings"] |= _LATER_SETTINGS
    return stored


def preprocessing(stored: Json) -> Json:
    task = {"name": "classification", "outputs": len(stored["classes"])}
    return {"task": task, "inputs": [{"shape": stored["shape"]}]} | stored


def read(file: pq.ParquetFile, wanted: pa.Schema) -> pa.Table:
    """The wanted columns that a file of format 1 has, or that can be made from it."""
    columns = [source for name in wanted.names for source in _SOURCES.get(name, [name])]
    stored = file.read(list(dict.fromkeys(columns)), use_threads=False)
    table = stored.select(
        [n for n in wanted.names if n in stored.schema.names and n not in _SOURCES]
    )
    for field in (field for field in wanted if field.name in _SOURCES):
        rows = stored.select(_SOURCES[field.name]).to_pylist()
        table = table.append_column(
            field, pa.array([_made(field.name, r) for r in rows], field.type)
        )
    return table


def _made(column: str, row: Json) -> Any:
    if column == "scores":
        return _scored(row)["scores"]
    (value,) = row.values()
    return value if column == "named_fingerprint" else list(map(_scored, value))


def _scored(row: Json) -> Json:
    scores = {name: row.pop(name, None) for name in (*_SCORES, "loss", "accuracy")}
    return row | {"scores": {name: value for name, value in scores.items() if value is not None}}
