"""`baseline` and `regress`. Both measure afresh, and replace only what one of them wrote."""

import shutil
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path

from trainlab.analysis.loading import load
from trainlab.analysis.results import Results
from trainlab.errors import TrainlabError
from trainlab.gate import formats
from trainlab.gate.judge.compare import compare
from trainlab.gate.judge.pairing import Pairing
from trainlab.gate.judge.speed import Speed
from trainlab.gate.judge.trials import Trials
from trainlab.gate.judge.verdict import Comparison, Rules
from trainlab.gate.passes import Options, Passes
from trainlab.gate.seeds import Allowance, seeds_of
from trainlab.gate.sides import Side
from trainlab.store.folder import Store
from trainlab.study.settings import Study, built_in_file

FIRST_PASSES, MOST_PASSES = 2, 10
BASELINE_PASSES = 6  # it cannot be measured again later, as the new side can


def this_side(name: str, study: str | Path) -> Side:
    Study.read(study)  # a bad file is refused before any process starts
    return Side(name, str(study if built_in_file(study) else Path(study).expanduser().absolute()))


def baseline(side: Side, out: Path, options: Options) -> Results:
    """The earlier baseline stays until the new one is whole."""
    store = Store(out)
    with store.held():
        earlier = _replaceable(store, "baseline")
        draft = Store(store.folder / ".trainlab-draft")
        shutil.rmtree(draft.folder, ignore_errors=True)
        passes = Passes("baseline", [(side, draft.folder)], options)
        with passes.opened():
            _refuse_errors(load(draft.folder))
            passes.repeat(None)
            allowance = Allowance(options.budget, passes.seconds_for_its_seeds)
            while added := allowance.next_round(seeds_of(load(draft.folder))):
                allowance.spend(passes.add_seeds(added, spare=True))
            passes.time()
        while passes.made < BASELINE_PASSES:
            _refuse_errors(load(draft.folder))
            passes.make_pass()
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


def regress(
    base: Side | Results, new: Side, out: Path, options: Options, rules: Rules
) -> Comparison:
    """Against a side that is measured in turns with the new one, or against a stored baseline."""
    out = out.expanduser()
    folders = [(side, out / side.name) for side in (base, new) if isinstance(side, Side)]
    stored = base if isinstance(base, Results) else None
    if stored and stored.folder.resolve() in [folder.resolve() for _, folder in folders]:
        raise TrainlabError(f"{stored.folder} would be overwritten; choose another --out")
    options = replace(options, trains=rules.judges_learning)

    with Store(out).held():
        clear([folder for _, folder in folders])
        passes, limit = Passes("regress", folders, options, stored), ""
        with passes.opened():
            if "determinism" in rules.only:
                _repeat_what_changed(passes)
            if rules.judges_learning:
                limit = _add_seeds(passes, options, rules)
            if rules.judges_timing:
                passes.time()
        if "speed" in rules.only:
            _time_again(passes, rules)
        comparison = compare(*passes.runs(), rules, limit)
        formats.write_files(comparison, out)
    return comparison


def _repeat_what_changed(passes: Passes) -> None:
    """A trial with the base's bits has been repeated already."""
    changed = Trials(Pairing(*passes.runs())).both.query("~same_bits")
    if len(changed):
        passes.repeat(list(zip(changed.cell, changed.engine, changed.seed.tolist(), strict=True)))


def _add_seeds(passes: Passes, options: Options, rules: Rules) -> str:
    """To the studies that are undecided. It returns what stopped it, if that was the budget."""
    allowance = Allowance(options.budget, passes.seconds_for_its_seeds)
    while True:
        base, new = passes.runs()
        so_far = compare(base, new, rules.of_learning)
        undecided = {name for part in so_far.parts.values() for name in part.undecided}
        if so_far.verdict == "regression" or not undecided:
            return ""
        wanting = {name: own for name, own in seeds_of(new).items() if name in undecided}
        added = allowance.next_round(wanting, seeds_of(base) if passes.baseline else None)
        if not added:
            return allowance.limit
        allowance.spend(passes.add_seeds(added))


def _time_again(passes: Passes, rules: Rules) -> None:
    while passes.made < FIRST_PASSES:
        passes.make_pass()
    confirmed: set[str] = set()
    while passes.made < MOST_PASSES:
        slower, undecided = Speed(Pairing(*passes.runs()), rules).suspects()
        if not (suspects := undecided | (slower - confirmed)):
            break
        passes.make_pass(suspects)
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


def clear(folders: list[Path]) -> None:
    """Of what `regress` wrote. If one holds anything else, none is touched."""
    _remove([path for folder in folders for path in _replaceable(Store(folder), "regress")])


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
