"""`make reference`: the committed report, and the small results folder that it is drawn from."""

import shutil
from pathlib import Path
from typing import Annotated, Any

import pyarrow as pa
import pyarrow.parquet as pq
import typer

import trainlab
from trainlab.records import KEYS, TimingRecord, TrialRecord
from trainlab.store import Store, Stored, schema

FOLDER = Path(__file__).parent.parent / "reports" / "reference"
_LAYER_DIGITS = 3  # as many as the page shows


def shrink(source: Path, out: Path) -> None:
    """The newest run in two files, without weights or tuning curves, and with rounded layers."""
    whole, small = Store(source), Store(out)
    manifest = whole.manifest(whole.runs()[-1])
    own = {(cell.cell, cell.provenance) for study in manifest.studies for cell in study.cells}
    kinds: dict[str, Stored] = {"trials": TrialRecord, "timings": TimingRecord}
    tables = {}
    for name, kind in kinds.items():
        rows = whole.read(kind, list(kind.model_fields)).to_pylist()
        kept = [_lighter(row) for row in rows if tuple(row[key] for key in KEYS) in own]
        tables[name] = pa.Table.from_pylist(kept, schema(kind))
    shutil.rmtree(out, ignore_errors=True)
    with small.recording(manifest):
        for name, table in tables.items():
            (out / name).mkdir()
            pq.write_table(
                table, out / name / "0.parquet", compression="zstd", compression_level=19
            )
    (out / ".lock").unlink(missing_ok=True)


def _lighter(row: dict[str, Any]) -> dict[str, Any]:
    if row.get("phase") == "tune":
        row["history"] = []
    for layer in row.get("layers", []):
        numbers = {name: value for name, value in layer.items() if isinstance(value, float)}
        layer |= {name: float(f"{value:.{_LAYER_DIGITS}g}") for name, value in numbers.items()}
    return row


def main(source: Annotated[Path | None, typer.Argument(help="A results folder.")] = None) -> None:
    if source:
        shrink(source, FOLDER / "results")
    print(trainlab.report(FOLDER / "results", FOLDER))


if __name__ == "__main__":
    typer.run(main)
