"""`make reference`: the committed reports, and the small results folders behind them."""

from pathlib import Path
from typing import Annotated, Any

import pyarrow as pa
import pyarrow.parquet as pq
import typer

import trainlab
from trainlab.store.folder import FOLDERS, Store
from trainlab.store.schema import schema

FOLDER = Path(__file__).parent.parent / "reports" / "reference"
CLAIMS = FOLDER / "claims"
_LAYER_DIGITS = 3  # as many as the page shows


def shrink(source: Path, out: Path) -> None:
    """The newest run with one file of each kind, and without what no figure or verdict shows."""
    whole, small = Store(source), Store(out)
    manifest = whole.newest()
    own = {(cell.cell, cell.provenance) for study in manifest.studies for cell in study.cells}
    reproduction = whole.reproduction() if whole.has_verdicts() else None
    if reproduction and reproduction.earlier:
        raise typer.BadParameter("its verdicts are from several commands; run all claims in one")
    own |= set(reproduction.measurements.items() if reproduction else ())
    tables = {}
    for kind, name in FOLDERS.items():
        rows = whole.rows(kind, list(kind.model_fields))
        kept = [row for row in rows if (row.get("cell") or row["name"], row["provenance"]) in own]
        if kept:
            lighter = [_lighter(row, exact=bool(reproduction)) for row in kept]
            tables[name] = pa.Table.from_pylist(lighter, schema(kind))
    studies = [study.model_copy(update={"folder": None}) for study in manifest.studies]
    for path in small.files():
        path.unlink()
    small.add_run(manifest.model_copy(update={"studies": studies}))
    if reproduction:
        small.set_reproduction(reproduction)
    for name, table in tables.items():
        (out / name).mkdir(exist_ok=True)
        pq.write_table(table, out / name / "0.parquet", compression="zstd", compression_level=19)


def _lighter(row: dict[str, Any], exact: bool) -> dict[str, Any]:
    """Verdicts read the layers, and need them `exact`."""
    if row.get("phase") == "tune":
        row["history"] = []
    for layer in [] if exact else row.get("layers", []):
        numbers = {name: value for name, value in layer.items() if isinstance(value, float)}
        layer |= {name: float(f"{value:.{_LAYER_DIGITS}g}") for name, value in numbers.items()}
    if filters := row.get("filters"):
        row["filters"] = [
            unit | {"weights": [float(f"{weight:.2g}") for weight in unit["weights"]]}
            for unit in filters
            if unit["moment"] == filters[-1]["moment"]
        ]
    return row


def main(source: Annotated[Path | None, typer.Argument(help="A results folder.")] = None) -> None:
    if source:
        shrink(source, (CLAIMS if Store(source).has_verdicts() else FOLDER) / "results")
    for folder in (FOLDER, CLAIMS):
        print(trainlab.report(folder / "results", folder))


if __name__ == "__main__":
    typer.run(main)
