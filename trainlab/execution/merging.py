"""Joining the shards of a run into one results folder."""

from collections.abc import Mapping
from itertools import islice
from pathlib import Path

from trainlab.analysis.loading import load
from trainlab.analysis.results import Results
from trainlab.errors import TrainlabError, differences
from trainlab.execution.shards import Shard
from trainlab.store.folder import Store
from trainlab.store.records import Manifest, Receipt, deciding, digest

_MOST_NAMED = 20


def merge(*folders: str | Path, out: str | Path) -> Results:
    """Copy the shards' results into `out`, provided that they make up one whole run."""
    if not folders:
        raise TrainlabError("name the folders of the shards")
    parts = _one_run([load(folder) for folder in folders])
    _require_all(parts)
    # More than a receipt lists, if its shard was probed or timed again after it had finished.
    files = {part: Store(part.folder).checksums() for part in parts.values()}
    receipts = {part: _checked_receipt(shard, part, files[part]) for shard, part in parts.items()}
    if len({receipt.timed for receipt in receipts.values()}) > 1:
        untimed = (str(part.folder) for part, receipt in receipts.items() if not receipt.timed)
        raise TrainlabError(
            f"some shards were timed, but not {', '.join(untimed)}; use bench for all"
        )

    _require_the_same_inputs(list(parts.values()))

    in_order = [parts[shard] for shard in sorted(parts, key=lambda shard: shard.number)]
    if any(receipt.timed for receipt in receipts.values()):
        _require_one_machine(in_order)
    store = Store(out)
    with store.recording(_joined(list(map(_manifest, in_order)))):
        present = store.checksums()
        for part, checksums in files.items():
            for name, checksum in checksums.items():
                if present.get(name) != checksum:
                    store.copy(name, Store(part.folder))
        return load(out)


def _manifest(run: Results) -> Manifest:
    return Store(run.folder).manifest(run.run)


def _joined(manifests: list[Manifest]) -> Manifest:
    """Where the shards' machines differ it names them all, and so is no one machine's run."""
    environment, machine = dict(manifests[0].environment), manifests[0].machine
    del environment["shard"]
    each = [deciding(manifest.environment) for manifest in manifests]
    for key in {key: None for facts in each for key in facts}:
        if any(facts.get(key) != each[0].get(key) for facts in each):
            environment[key] = " and ".join(sorted({str(f.get(key, "unset")) for f in each}))
    if len(machines := {str(manifest.machine) for manifest in manifests}) > 1:
        machine = digest(sorted(machines))
    return manifests[0].model_copy(update={"environment": environment, "machine": machine})


def _one_run(runs: list[Results]) -> dict[Shard, Results]:
    parts: dict[Shard, Results] = {}
    work = _manifest(runs[0]).work
    for run in runs:
        if "shard" not in run.environment:
            raise TrainlabError(f"{run.folder} is no shard: it was not run with --shard")
        shard = Shard.parse(run.environment["shard"])
        first_shard, first = next(iter(parts.items()), (shard, run))
        both = f"{first.folder} and {run.folder}"
        if _manifest(run).work != work:
            raise TrainlabError(f"{both} are not of one run: they differ in {_cause(first, run)}")
        if shard.count != first_shard.count:
            raise TrainlabError(f"{both} were divided differently: {first_shard} against {shard}")
        if shard in parts:
            raise TrainlabError(f"{parts[shard].folder} and {run.folder} both hold shard {shard}")
        parts[shard] = run
    return parts


def _cause(one: Results, other: Results) -> str:
    portable = _manifest(one).portable and _manifest(other).portable

    def facts(run: Results) -> dict[str, object]:
        studies = {
            "studies": [s.name for s in run.studies],
            "seeds": [s.seeds for s in run.studies],
        }
        return studies | deciding(run.environment, portable)

    def levels(run: Results) -> dict[str, object]:
        cells = [cell.settings | {"engine": cell.engine} for s in run.studies for cell in s.cells]
        return {key: list(dict.fromkeys(cell[key] for cell in cells)) for key in cells[0]}

    return (
        differences(facts(one), facts(other))
        or differences(levels(one), levels(other))
        or "the code of your own modules, or the rates that they were given"
    )


def _require_all(parts: Mapping[Shard, Results]) -> None:
    count = next(iter(parts)).count
    every = (Shard(number, count) for number in range(1, count + 1))
    if missing := list(islice((str(shard) for shard in every if shard not in parts), _MOST_NAMED)):
        unnamed = count - len(parts) - len(missing)
        more = f", and {unnamed:,} more" if unnamed else ""
        raise TrainlabError(f"cannot merge: missing shard {', '.join(missing)}{more}")


def _require_one_machine(runs: list[Results]) -> None:
    first = runs[0]
    if other := next((run for run in runs if run.run != first.run), None):
        unlike = differences(deciding(first.environment), deciding(other.environment))
        raise TrainlabError(
            f"{first.folder} and {other.folder} were timed on machines that differ in {unlike}, "
            "so their step times cannot share a table. Repeat each shard's command with `run` in "
            "place of `bench`, which keeps its trials; merge again; then `bench` the merged folder"
        )


def _require_the_same_inputs(runs: list[Results]) -> None:
    """A file that is read only late in training does not show in a run's id."""
    seen: dict[tuple[str, str, str], tuple[str, Path]] = {}
    for run in runs:
        for row in run.inputs.query("kind in ('file', 'library')").itertuples():
            checksum, folder = seen.setdefault(
                (row.study, row.kind, row.name), (row.checksum, run.folder)
            )
            if checksum != row.checksum:
                raise TrainlabError(
                    f"{folder} and {run.folder} are not of one run: they differ in {row.name}"
                )


def _checked_receipt(shard: Shard, part: Results, found: Mapping[str, str]) -> Receipt:
    receipt = Store(part.folder).receipt()
    if receipt is None or (receipt.run, receipt.shard) != (part.run, str(shard)):
        raise TrainlabError(f"shard {shard} in {part.folder} is unfinished; run it again")
    for name, checksum in receipt.checksums.items():
        if found.get(name) != checksum:
            raise TrainlabError(
                f"{part.folder / name} is damaged or missing; fetch shard {shard} again, or delete "
                "the file and run the shard again"
            )
    return receipt
