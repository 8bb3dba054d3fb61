"""Joining the shards of a run into one results folder."""

from collections.abc import Mapping
from pathlib import Path

from trainlab.analysis.results import Results, load
from trainlab.errors import TrainlabError, differences
from trainlab.shards import Shard, assign
from trainlab.store import Store

# These change no trial, so they cannot be why two runs differ.
_INCIDENTAL = ("shard", "trainlab", "numpy", "git_commit", "git_dirty")
_MOST_NAMED = 20


def merge(*folders: str | Path, out: str | Path) -> Results:
    """Copy the shards' results into `out`, provided that they make up one whole run."""
    if not folders:
        raise TrainlabError("name the folders of the shards")
    parts = _one_run([load(folder) for folder in folders])
    _require_whole(parts)

    first = next(iter(parts.values()))
    manifest = Store(first.folder).manifest(first.run)
    del manifest.environment["shard"]
    store = Store(out)
    with store.recording(manifest):
        for part in parts.values():
            store.copy_from(Store(part.folder))
        return load(out)


def _one_run(runs: list[Results]) -> dict[Shard, Results]:
    parts: dict[Shard, Results] = {}
    for run in runs:
        if "shard" not in run.environment:
            raise TrainlabError(f"{run.folder} is no shard: it was not run with --shard")
        shard = Shard.parse(run.environment["shard"])
        first_shard, first = next(iter(parts.items()), (shard, run))
        both = f"{first.folder} and {run.folder}"
        if run.run != first.run:
            raise TrainlabError(f"{both} are not of one run: they differ in {_cause(first, run)}")
        if shard.count != first_shard.count:
            raise TrainlabError(f"{both} were divided differently: {first_shard} against {shard}")
        if shard in parts:
            raise TrainlabError(f"{parts[shard].folder} and {run.folder} both hold shard {shard}")
        parts[shard] = run
    return parts


def _cause(one: Results, other: Results) -> str:
    def facts(run: Results) -> dict[str, object]:
        deciding = {key: value for key, value in run.environment.items() if key not in _INCIDENTAL}
        studies = {
            "studies": [s.name for s in run.studies],
            "seeds": [s.seeds for s in run.studies],
        }
        return studies | deciding

    def levels(run: Results) -> dict[str, object]:
        cells = [cell.settings | {"engine": cell.engine} for s in run.studies for cell in s.cells]
        return {key: list(dict.fromkeys(cell[key] for cell in cells)) for key in cells[0]}

    return (
        differences(facts(one), facts(other))
        or differences(levels(one), levels(other))
        or "the code of your own modules"
    )


def _require_whole(parts: Mapping[Shard, Results]) -> None:
    shard, first = next(iter(parts.items()))
    places = assign(first.studies, shard.count)
    unfinished = set.intersection(
        *(set(part.cells.cell[part.cells.status == "unfinished"]) for part in parts.values())
    )
    lacking = [Shard(number, shard.count) for number in sorted({places[c] for c in unfinished})]
    problems = [
        f"shard {shard} in {parts[shard].folder} is unfinished"
        if shard in parts
        else f"shard {shard} is missing"
        for shard in lacking
    ]
    if problems[_MOST_NAMED:]:
        problems[_MOST_NAMED:] = [f"and so are {len(problems) - _MOST_NAMED} more"]
    if problems:
        raise TrainlabError(f"cannot merge: {'; '.join(problems)}")
