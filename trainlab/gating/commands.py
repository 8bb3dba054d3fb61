"""`baseline` and `regress`. Both measure afresh, and replace only what one of them wrote."""

import shutil
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path

from trainlab.analysis.gate import formats
from trainlab.analysis.gate.compare import compare
from trainlab.analysis.gate.pairing import Pairing
from trainlab.analysis.gate.speed import Speed
from trainlab.analysis.gate.trials import Trials
from trainlab.analysis.gate.verdict import Comparison, Rules
from trainlab.analysis.results import Results, load
from trainlab.errors import TrainlabError
from trainlab.gating.seeds import Allowance, seeds_of
from trainlab.gating.sides import Side
from trainlab.gating.sitting import Job, Sitting
from trainlab.store import Store
from trainlab.study import Study, built_in_file

FIRST_PASSES, MOST_PASSES = 2, 10
BASELINE_PASSES = 6  # it cannot be measured again later, as the new side can


def this_side(name: str, study: str | Path) -> Side:
    Study.read(study)  # a bad file is refused before any process starts
    return Side(name, str(study if built_in_file(study) else Path(study).expanduser().absolute()))


def baseline(side: Side, out: Path, job: Job) -> Results:
    """The earlier baseline stays until the new one is whole."""
    store = Store(out)
    with store.held():
        earlier = _replaceable(store, "baseline")
        draft = Store(store.folder / ".trainlab-draft")
        shutil.rmtree(draft.folder, ignore_errors=True)
        sitting = Sitting("baseline", [(side, draft.folder)], job)
        with sitting.opened():
            _refuse_errors(load(draft.folder))
            sitting.repeat(None)
            allowance = Allowance(job.budget, sitting.seconds_for_its_seeds)
            while added := allowance.next_round(seeds_of(load(draft.folder))):
                allowance.spend(sitting.add_seeds(added, spare=True))
            sitting.time()
        while sitting.passes < BASELINE_PASSES:
            _refuse_errors(load(draft.folder))
            sitting.make_pass()
        _refuse_errors(load(draft.folder))
        names = [path.relative_to(draft.folder) for path in draft.files()]
        for name in names:
            store.copy(name.as_posix(), draft)
        _remove([path for path in earlier if path.relative_to(store.folder) not in names])
        shutil.rmtree(draft.folder)
    return load(out)


def _refuse_errors(made: Results) -> None:
    if errors := made.errors + made.timing_errors:
        raise TrainlabError(f"no baseline was stored, since a case raised:\n{errors[0]}")


def regress(base: Side | Results, new: Side, out: Path, job: Job, rules: Rules) -> Comparison:
    """Against a side that is measured in turns with the new one, or against a stored baseline."""
    out = out.expanduser()
    folders = [(side, out / side.name) for side in (base, new) if isinstance(side, Side)]
    stored = base if isinstance(base, Results) else None
    if stored and stored.folder.resolve() in [folder.resolve() for _, folder in folders]:
        raise TrainlabError(f"{stored.folder} would be overwritten; choose another --out")
    job = replace(job, trains=rules.judges_learning)

    with Store(out).held():
        _remove([path for _, folder in folders for path in _replaceable(Store(folder), "regress")])
        sitting, limit = Sitting("regress", folders, job, stored), ""
        with sitting.opened():
            if "determinism" in rules.only:
                _repeat_what_changed(sitting)
            if rules.judges_learning:
                limit = _add_seeds(sitting, job, rules)
            if rules.judges_timing:
                sitting.time()
        if "speed" in rules.only:
            _time_again(sitting, rules)
        comparison = compare(*sitting.runs(), rules, limit)
        formats.write_files(comparison, out)
    return comparison


def _repeat_what_changed(sitting: Sitting) -> None:
    """A trial with the base's bits has been repeated already."""
    changed = Trials(Pairing(*sitting.runs())).both.query("~same_bits")
    if len(changed):
        sitting.repeat(list(zip(changed.cell, changed.engine, changed.seed.tolist(), strict=True)))


def _add_seeds(sitting: Sitting, job: Job, rules: Rules) -> str:
    """To the studies that are undecided. It returns what stopped it, if that was the budget."""
    allowance = Allowance(job.budget, sitting.seconds_for_its_seeds)
    while True:
        base, new = sitting.runs()
        so_far = compare(base, new, rules.of_learning)
        undecided = {name for part in so_far.parts.values() for name in part.undecided_studies}
        if so_far.verdict == "regression" or not undecided:
            return ""
        wanting = {name: own for name, own in seeds_of(new).items() if name in undecided}
        added = allowance.next_round(wanting, seeds_of(base) if sitting.baseline else None)
        if not added:
            return allowance.limit
        allowance.spend(sitting.add_seeds(added))


def _time_again(sitting: Sitting, rules: Rules) -> None:
    while sitting.passes < FIRST_PASSES:
        sitting.make_pass()
    confirmed: set[str] = set()
    while sitting.passes < MOST_PASSES:
        slower, undecided = Speed(Pairing(*sitting.runs()), rules).suspects()
        if not (suspects := undecided | (slower - confirmed)):
            break
        sitting.make_pass(suspects)
        confirmed |= suspects


def base_of(
    new: Side, ref: str | None, venv: str | Path | None, stored: Results | None
) -> AbstractContextManager[Side | Results]:
    if stored and (ref or venv):
        raise TrainlabError("give a stored baseline, or a base to measure now; not both")
    if not (stored or ref or venv):
        raise TrainlabError("name the base: --baseline DIR, --base GIT_REF or --base-venv DIR")
    side = replace(new, name="base")
    side = side.in_environment(venv) if venv else side
    return side.at_commit(ref) if ref else nullcontext(stored or side)


def _replaceable(store: Store, purpose: str) -> list[Path]:
    runs = store.runs() if store.exists() else []
    purposes = {store.manifest(run).environment.get("measured_for") for run in runs}
    if (files := store.files()) and purposes != {purpose}:
        raise TrainlabError(
            f"{store.folder} holds results that `{purpose}` did not make, or has lost its index; "
            "choose another folder"
        )
    return files


def _remove(files: list[Path]) -> None:
    for path in files:
        path.unlink(missing_ok=True)
