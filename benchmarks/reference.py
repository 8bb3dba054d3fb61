"""`make reference`: the committed reports, and the small results folders behind them."""

from pathlib import Path
from typing import Annotated, Any

import pyarrow as pa
import pyarrow.parquet as pq
import typer

import trainlab
from trainlab.analysis.convergence import leaders_by_seed
from trainlab.analysis.overview import Overview
from trainlab.store.folder import FOLDERS, Store
from trainlab.store.records import TrialRecord
from trainlab.store.schema import schema
from trainlab.suite.baselines import lightened

FOLDER = Path(__file__).parent.parent / "reports" / "reference"
CLAIMS, RANKING = FOLDER / "claims", FOLDER / "ranking"
_LAYER_DIGITS = 3  # as many as the page shows
_LEADERS = 10  # of each budget, which keep all their detail
_EPOCHS = 3  # that the others keep of a curve
_FROM_CURVES = ("convergence", "tradeoffs")
_KEPT_TABLES = ("cells", "leads", "convergence", "rescues", "effects", "variance")

Row = dict[str, Any]


def shrink(source: Path, out: Path) -> None:
    """The newest run with one file of each kind, and without what no figure or verdict shows."""
    whole, small = Store(source), Store(out)
    manifest = whole.newest()
    own = {(cell.cell, cell.provenance) for study in manifest.studies for cell in study.cells}
    reproduction = whole.reproduction() if whole.has_verdicts() else None
    if reproduction and reproduction.earlier:
        raise typer.BadParameter("its verdicts are from several commands; run all claims in one")
    own |= set(reproduction.measurements.items() if reproduction else ())
    tables, thinned = (
        {},
        None if reproduction or manifest.ranking else Thinning(trainlab.load(source)),
    )
    for kind, name in FOLDERS.items():
        rows = whole.rows(kind, list(kind.model_fields))
        kept = [row for row in rows if (row.get("cell") or row["name"], row["provenance"]) in own]
        if kept:
            if manifest.ranking and kind is TrialRecord:
                lighter = [lightened(TrialRecord(**row)).model_dump() for row in kept]
            else:
                lighter = [_lighter(row, exact=bool(reproduction)) for row in kept]
            if thinned and kind is TrialRecord:
                lighter = list(map(thinned, lighter))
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
    for name in _FROM_CURVES if thinned else ():
        if not trainlab.load(out).table(name).equals(trainlab.load(source).table(name)):
            raise RuntimeError(f"thinning changed the table {name}")


class Thinning:
    """Outside the leaders, it keeps a few points of each curve, and layers that show a cause."""

    def __init__(self, results: trainlab.Results) -> None:
        self._whole = set(results.leaderboard.query(f"rank <= {_LEADERS}").cell)
        self._targets = {}
        for overview in (Overview(results, study) for study in results.studies):
            for part in overview.parts:
                final = part.trials[part.trials.cell.isin(part.table("leaderboard").cell)]
                final = final[final.phase == "final"]
                ends = final.pivot(index="cell", columns="seed", values=part.metric.val)
                self._whole.update(*leaders_by_seed(part.metric, ends).values())
            for row in overview.table("tradeoffs").itertuples():
                self._targets[row.cell] = overview.metric, row.target
        self._failures = set(zip(results.failures.cell, results.failures.seed, strict=True))

    def __call__(self, trial: Row) -> Row:
        trial["named_fingerprint"] = None  # it serves only to compare with format 1
        if trial["cell"] in self._whole or not (history := trial["history"]):
            return trial
        kept = {round(n * (len(history) - 1) / (_EPOCHS - 1)) for n in range(_EPOCHS)}
        if trial["cell"] in self._targets:
            metric, target = self._targets[trial["cell"]]
            gaps = (metric.sign * (epoch["scores"][metric.val] - target) for epoch in history)
            kept.add(next((place for place, gap in enumerate(gaps) if gap >= 0), 0))
        layers = trial["layers"] if (trial["cell"], trial["seed"]) in self._failures else []
        return trial | {"history": [history[place] for place in sorted(kept)], "layers": layers}


def _lighter(row: Row, exact: bool) -> Row:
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
        store = Store(source)
        own = CLAIMS if store.has_verdicts() else RANKING if store.newest().ranking else FOLDER
        shrink(source, own / "results")
    for folder in [own] if source else (FOLDER, CLAIMS, RANKING):
        print(trainlab.report(folder / "results", folder))
        # index.html has every figure as SVG, and results/ gives every table.
        for path in folder.glob("figures/*.svg"):
            path.unlink()
    for path in FOLDER.glob("tables/*.csv"):
        if path.stem not in _KEPT_TABLES:
            path.unlink()


if __name__ == "__main__":
    typer.run(main)
