"""The Python API. PyTorch and the plotting libraries are imported only by what needs them."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from trainlab.analysis.loading import load
from trainlab.analysis.recording import Recording
from trainlab.analysis.results import Results
from trainlab.analysis.standings import Standings
from trainlab.errors import TrainlabError, differences
from trainlab.execution.shards import Shard
from trainlab.gate.judge.verdict import Comparison, Rules
from trainlab.gate.seeds import BASELINE_BUDGET, Budget
from trainlab.scripts.script import RUNS, Script
from trainlab.store.folder import Store
from trainlab.store.records import Manifest, deciding
from trainlab.study.settings import Study, default_studies
from trainlab.suite import protocol
from trainlab.verification import outcome

if TYPE_CHECKING:
    import pandas as pd
    from distributed import Client
    from matplotlib.figure import Figure

    from trainlab.claims.reproduction import Reproduction
    from trainlab.execution.workers import Workers
    from trainlab.scripts.bisecting import Bisection
    from trainlab.scripts.checking import Check

StudyLike = Study | str | Path  # a study, the name of a built-in one, or a TOML file
ResultsLike = Results | str | Path  # a run, or the folder whose newest run is meant


def run(
    study: StudyLike,
    out: str | Path,
    *,
    device: str = "auto",
    engine: str = "auto",
    workers: int | None = None,
    scheduler: "str | Client | None" = None,
    shard: str | None = None,
    progress: bool = True,
    rates_from: ResultsLike | None = None,
) -> Results:
    """Train whatever the folder `out` still lacks of a study, and return its tables.

    `scheduler` is a Dask client or its scheduler's address. `shard`, such as "2/4", does one part.
    With `rates_from`, combinations take what that run's searches chose, and are not tuned.
    """
    return _carry_out([study], out, device, engine, workers, scheduler, shard, progress, rates_from)


def bench(
    *studies: StudyLike,
    out: str | Path,
    device: str = "auto",
    engine: str = "auto",
    workers: int | None = None,
    scheduler: "str | Client | None" = None,
    shard: str | None = None,
    progress: bool = True,
    retime: bool = False,
    rates_from: ResultsLike | None = None,
) -> Results:
    """Train like `run`, then time each combination alone. `retime` replaces stored timings.

    With no study it takes those of `make bench`.
    """
    options = device, engine, workers, scheduler, shard, progress, rates_from
    return _carry_out([*studies], out, *options, timed=True, retime=retime)


def estimate(
    *studies: StudyLike,
    out: str | Path | None = None,
    device: str = "auto",
    engine: str = "auto",
    workers: int | None = None,
    rates_from: ResultsLike | None = None,
) -> "pd.DataFrame":
    """Check studies, and give the trials that `out` lacks and their time, by study and engine."""
    read = list(map(_read, studies))
    rates = None if rates_from is None else _opened(rates_from).rates

    import pandas as pd

    from trainlab.execution.plan import make_plan
    from trainlab.execution.workers import local_workers
    from trainlab.timing.estimate import estimates

    pool, store = local_workers(workers), None if out is None else Store(out)
    machine = pool.machine(device)
    read = read or [Study.read(name) for name in default_studies(machine.device.type)]
    plan = make_plan(read, machine, engine, rates, workers=pool, store=store)
    _tell(plan.manifest)
    table = pd.DataFrame(estimates(plan, store))
    trials = table.tuning_trials + table.final_trials
    count = trials.map(lambda useful: min(pool.size(plan.device), max(1, useful)))
    table = table.assign(workers=count, seconds=table.pop("worker_seconds") / count)
    table.attrs["device"] = "{device}: {device_name}".format_map(machine.environment)
    return table


def probe(
    study: StudyLike,
    out: str | Path,
    *,
    where: Mapping[str, object] | None = None,
    device: str = "auto",
    engine: str = "auto",
    workers: int | None = None,
    progress: bool = True,
) -> Results:
    """Train like `run`, then watch one trial of each combination in full detail.

    `where`, such as `{"init": "normal", "norm": ["none", "batch"]}`, chooses combinations. If the
    newest run in `out` has them, the detail is added to that run.
    """
    from trainlab.execution.plan import make_plan
    from trainlab.execution.runner import Runner
    from trainlab.execution.workers import local_workers
    from trainlab.probing import watching

    alone = _read(study).model_copy(update={"include": (), "include_on_cuda": ()})
    narrowed, store = partial(watching.matching, where=where or {}), Store(out)
    with local_workers(workers) as pool:
        machine = pool.machine(device)
        plan = make_plan([alone], machine, engine, narrowed=narrowed, workers=pool, store=store)
        if progress:
            _tell(plan.manifest)
        with store.recording(watching.run_to_join(plan.manifest, store)):
            for planned in plan.studies:
                Runner([planned], plan.device, store).run(pool, progress)
                watching.inspect(planned, plan.device, store, progress)
            return load(out)


def rank(
    *optimizers: Any,
    out: str | Path,
    workloads: Sequence[StudyLike] = (),
    size: str = "small",
    names: Mapping[str, str] | None = None,
    searches: int = protocol.SEARCHES,
    search_trials: int = protocol.SEARCH_TRIALS,
    train_baselines: bool = False,
    device: str = "auto",
    workers: int | None = None,
    scheduler: "str | Client | None" = None,
    shard: str | None = None,
    progress: bool = True,
) -> Standings:
    """Rank optimizers, each as a study would take it, against the baselines over `workloads`.

    By default those are the suite's. `names` are shown in place of labels, such as "mine:Lion".
    """
    chosen, rules = protocol.workloads(workloads, size), protocol.Protocol(searches, search_trials)
    part, levels = None if shard is None else Shard.parse(shard), map(protocol.level, optimizers)
    entry = protocol.Entry(list(levels), chosen, rules, names or {}, not train_baselines)

    from trainlab.suite.running import carry_out

    with _workers(workers, scheduler) as pool, pool:
        carry_out(entry, Store(out), device, pool, part, progress)
    return Standings(out)


def report(
    results: ResultsLike | Sequence[ResultsLike], out: str | Path, *, target: float | None = None
) -> Path:
    """Write a report into the folder `out`, from stored tables alone, and return its page.

    A list of runs, oldest first, gets a comparison. `target` is the score to time the way to.
    A folder that `reproduce` last ran in gets its verdicts.
    """
    from trainlab.reporting.writing import write_report

    runs = [results] if isinstance(results, Results | str | Path) else results
    if not runs:
        raise TrainlabError("a report needs at least one run")
    of_claims = len(runs) == 1 and isinstance(runs[0], str | Path) and Store(runs[0]).has_verdicts()
    if target is not None and (len(runs) > 1 or of_claims):
        raise TrainlabError(
            "a target applies to the report of one run, not to a comparison or verdicts"
        )
    if of_claims:
        from trainlab.claims import report, reproduction

        return report.write_report(reproduction.Reproduction(str(runs[0])), Path(out))
    opened = list(map(_loaded, runs))
    if standings := next((run for run in opened if isinstance(run, Standings)), None):
        from trainlab.suite.report import write_report as write_ranking

        if opened[1:] or target is not None:
            raise TrainlabError(f"{standings.folder} holds a ranking, whose report stands alone")
        return write_ranking(standings, Path(out))
    if recordings := _recordings(opened):
        from trainlab.scripts.report import write_recordings

        return write_recordings(recordings, Path(out))
    return write_report(opened, Path(out), target)


def figures(results: ResultsLike) -> "dict[str, Figure]":
    """The figures of a run's report, by name. A notebook shows them inline."""
    from trainlab.reporting.writing import figures

    return figures(_opened(results))


def compare(base: ResultsLike, new: ResultsLike, rules: Rules | None = None) -> Comparison:
    """Judge the run `new` against `base`, from their stored tables alone."""
    from trainlab.gate.judge.compare import compare

    earlier, later = _loaded(base), _loaded(new)
    if recordings := _recordings([earlier, later]):
        from trainlab.scripts import judging

        return judging.compare(recordings[0], recordings[1], rules or Rules())
    return compare(earlier, later, rules or Rules())


def check(
    script: Script,
    *,
    ignore: Sequence[str] = (),
    out: str | Path | None = None,
    progress: bool = True,
) -> "Check":
    """Run a script twice, and find where the runs part and what mistakes it makes.

    `ignore` names findings that are intended. Its output is kept in `out`, or a temporary folder.
    """
    from trainlab.scripts.checking import check

    return check(script, ignore, None if out is None else Path(out), progress)


def record(
    script: Script,
    out: str | Path,
    *,
    runs: int = RUNS,
    checksums: bool = False,
    progress: bool = True,
) -> Recording:
    """Run a script on several seeds, and keep each update's loss, times and memory in `out`.

    `checksums` adds those of each update's batch, random state, gradients and weights.
    """
    from trainlab.scripts.recording import record

    record(script, Path(out), runs, checksums, progress)
    return Recording(out)


def bisect(
    good: str,
    bad: str,
    study: str | Path | Script = "gate",
    *,
    out: str | Path,
    rules: Rules | None = None,
    device: str = "auto",
    engine: str = "both",
    workers: int | None = None,
    progress: bool = True,
    max_seeds: int = Budget.max_seeds,
    max_minutes: float = Budget.max_minutes,
) -> "Bisection":
    """Find the first commit after `good` that `regress` fails against it, for a study or a script.

    Each commit's results go to a folder in `out`. The budget is that of one commit.
    """
    from trainlab.gate.passes import Options
    from trainlab.scripts.bisecting import bisect

    options = Options(device, engine, workers, progress, budget=Budget(max_seeds, max_minutes))
    return bisect(good, bad, study, Path(out), rules or Rules(), options)


def baseline(
    study: str | Path = "gate",
    *,
    out: str | Path,
    device: str = "auto",
    engine: str = "both",
    workers: int | None = None,
    progress: bool = True,
    max_seeds: int = BASELINE_BUDGET.max_seeds,
    max_minutes: float = BASELINE_BUDGET.max_minutes,
) -> Results:
    """Train and time a study afresh for `regress`, in place of the baseline that `out` holds.

    It also trains spare seeds, up to `max_seeds` for a study and for at most `max_minutes`.
    """
    from trainlab.gate import commands
    from trainlab.gate.passes import Options

    options = Options(device, engine, workers, progress, budget=Budget(max_seeds, max_minutes))
    return commands.baseline(commands.this_side("base", study), Path(out), options)


def regress(
    study: str | Path | Script = "gate",
    *,
    out: str | Path,
    baseline: ResultsLike | None = None,
    base: str | None = None,
    base_venv: str | Path | None = None,
    rules: Rules | None = None,
    device: str = "auto",
    engine: str = "both",
    workers: int | None = None,
    progress: bool = True,
    max_seeds: int = Budget.max_seeds,
    max_minutes: float = Budget.max_minutes,
) -> Comparison:
    """Train and time a study afresh, and judge it against a stored `baseline`.

    Or else interleave it with the git ref `base`, the environment `base_venv`, or both. While it
    cannot decide, it adds seeds: up to `max_seeds` for a study, and for at most `max_minutes`.
    """
    from trainlab.gate import commands, formats
    from trainlab.gate.passes import Options

    formats.remove_files(Path(out))
    options = Options(device, engine, workers, progress, budget=Budget(max_seeds, max_minutes))
    if isinstance(study, Script):
        from trainlab.scripts.gating import against

        if baseline or not (base or base_venv):
            raise TrainlabError(
                "a script is gated against --base GIT_REF or --base-venv DIR. To judge it against "
                "stored runs, use `record` and `compare`"
            )
        return against(study, base, base_venv, Path(out), rules or Rules(), options)
    new = commands.this_side("new", study)
    if isinstance(baseline, str | Path) and not Store(baseline).exists():
        raise TrainlabError(
            f"there is no baseline in {baseline}; store one with `make baseline`, or interleave "
            "with a commit, as in `make regress BASE=main`"
        )
    stored = None if baseline is None else _opened(baseline)
    with commands.base_of(new, base, base_venv, stored) as earlier:
        return commands.regress(earlier, new, Path(out), options, rules or Rules())


def verify(
    results: ResultsLike,
    *studies: StudyLike,
    sample: int | None = outcome.SAMPLE,
    device: str | None = None,
    workers: int | None = None,
    progress: bool = True,
) -> outcome.Verification:
    """Train a sample of a run's trials again, or with `sample=None` all, and compare their bits.

    Custom code runs only if one of your own `studies` names it. The device defaults to the run's.
    """
    results = _opened(results)
    wanted = outcome.chosen(results, sample)

    from trainlab.execution.retraining import Retraining
    from trainlab.execution.workers import local_workers

    pool = local_workers(workers)
    machine = pool.machine(device or results.environment["device"])
    own = list(map(_read, studies))
    if isinstance(results, Standings):  # whose studies no file of the user's is named for
        own = [each.model_copy(update={"name": s.name}) for each in own for s in results.studies]
    retraining = Retraining(results.studies, own, machine)
    records = retraining.run(wanted.to_dict("records"), pool, progress)
    now = machine.environment | {"data": retraining.data}
    return outcome.verification(results, wanted, records, now)


def predict(
    results: ResultsLike,
    examples: Any,
    *studies: StudyLike,
    where: Mapping[str, object] | None = None,
    device: str = "auto",
    encoding: str = "utf-8",
    decimal: Literal[".", ","] | None = None,
    id: str | None = None,
    probabilities: bool = False,
) -> "pd.DataFrame":
    """Predict for a file, a folder of images, a DataFrame, arrays or a Dataset: `ImageId`, `Label`.

    It takes the trial that is best on validation, among those that `where` leaves. Custom code
    runs only if one of your own `studies` names it. `id` is a table's column to carry over in place
    of `ImageId`, and `probabilities` adds a column for each class.
    """
    from trainlab.data.tables.table import Dialect
    from trainlab.prediction.command import predict

    own, dialect = list(map(_read, studies)), Dialect(encoding, decimal)
    return predict(_opened(results), examples, own, where or {}, device, dialect, id, probabilities)


def reproduce(
    *claims: str,
    out: str | Path,
    full: bool = False,
    device: str = "auto",
    workers: int | None = None,
    progress: bool = True,
) -> "Reproduction":
    """Do what the folder `out` still lacks for these claims, or for all, and judge them."""
    from trainlab.claims.reproduction import Reproduction, named

    wanted = named(claims)

    from trainlab.claims.running import carry_out

    carry_out(wanted, Store(out), full, device, workers, progress)
    return Reproduction(out)


def _tell(manifest: Manifest) -> None:
    """Before training, while a surprise is still cheap."""
    from rich.console import Console

    from trainlab.reporting.terminal import notes

    Console(stderr=True).print(notes(manifest.studies), end="")


def _read(study: StudyLike) -> Study:
    return study if isinstance(study, Study) else Study.read(study)


def _recordings(runs: Sequence[Results]) -> list[Recording]:
    """All of them, or none."""
    found = [run for run in runs if isinstance(run, Recording)]
    if 0 < len(found) < len(runs):
        raise TrainlabError(
            f"{found[0].folder} holds a script's runs, and cannot go with a study's"
        )
    return found


def _opened(results: ResultsLike) -> Results:
    if isinstance(run := _loaded(results), Recording):
        run.refuse()
    return run


def _loaded(results: ResultsLike) -> Results:
    return results if isinstance(results, Results) else load(results)


def _carry_out(
    sources: list[StudyLike],
    out: str | Path,
    device: str,
    engine: str,
    count: int | None,
    scheduler: "str | Client | None",
    shard: str | None,
    progress: bool,
    rates_from: ResultsLike | None,
    *,
    timed: bool = False,
    retime: bool = False,
) -> Results:
    studies = list(map(_read, sources))
    part = None if shard is None else Shard.parse(shard)
    rates = None if rates_from is None else _opened(rates_from).rates

    from trainlab.execution.plan import make_plan
    from trainlab.execution.provenance import this_machine
    from trainlab.execution.runner import Runner

    with _workers(count, scheduler) as workers, workers:
        machine = workers.machine(device)
        here = this_machine(device) if timed and scheduler is not None else machine
        _require_alike(machine.environment, here.environment, portable=True)  # before any work
        studies = studies or [Study.read(name) for name in default_studies(machine.device.type)]
        store = Store(out)
        plan = make_plan(studies, here, engine, rates, workers=workers, store=store)
        _require_alike(machine.environment, here.environment, plan.manifest.portable)
        if rates is not None and not any(
            cell.recipe.key in rates for planned in plan.studies for cell in planned.cells
        ):
            raise TrainlabError(f"{rates_from} has a rate for none of this study's combinations")
        plan = plan.part(part) if part else plan
        if progress:
            _tell(plan.manifest)
        with store.recording(plan.manifest):
            for planned in plan.studies:
                Runner([planned], plan.device, store).run(workers, progress)
            if timed:
                from trainlab.timing.session import time_plan

                workers.stop()
                time_plan(plan, store, retime=retime, progress=progress)
            if part:
                store.add_receipt(plan.manifest.id, str(part), timed)
            return load(out)


def _require_alike(workers: Mapping[str, Any], here: Mapping[str, Any], portable: bool) -> None:
    """A timed run is this machine's, so its trials must be those that this machine would give."""
    if unlike := differences(deciding(workers, portable), deciding(here, portable)):
        raise TrainlabError(
            f"bench times its cases here, but the workers differ from this machine in {unlike}"
            ". Start it on a machine like theirs, or only train, with `run`"
        )


def _workers(
    count: int | None, scheduler: "str | Client | None"
) -> "AbstractContextManager[Workers]":
    if scheduler is None:
        from trainlab.execution.workers import local_workers

        return nullcontext(local_workers(count))
    if count is not None:
        raise TrainlabError("give workers or a scheduler, not both: a cluster has its own workers")
    if not find_spec("distributed"):
        raise TrainlabError("a scheduler needs Dask: install trainlab with its extra, [dask]")
    from trainlab.execution.cluster import connected

    return connected(scheduler)
