"""The Python API. PyTorch and the plotting libraries are imported only by what needs them."""

from contextlib import AbstractContextManager, nullcontext
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from trainlab.analysis.results import Results, load
from trainlab.errors import TrainlabError, differences
from trainlab.shards import Shard
from trainlab.store import Store
from trainlab.study import Study, default_studies

if TYPE_CHECKING:
    from distributed import Client

    from trainlab.training.workers import Workers

StudyLike = Study | str | Path  # a study, the name of a built-in one, or a TOML file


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
) -> Results:
    """Train whatever the folder `out` still lacks of a study, and return its tables.

    `scheduler` is a Dask client or its scheduler's address. `shard`, such as "2/4", does one part.
    """
    return _carry_out([study], out, device, engine, workers, scheduler, shard, progress)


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
) -> Results:
    """Train like `run`, then time each combination alone. `retime` replaces stored timings.

    With no study it takes those of `make bench`.
    """
    options = device, engine, workers, scheduler, shard, progress
    return _carry_out([*studies], out, *options, timed=True, retime=retime)


def report(results: Results | str | Path, out: str | Path) -> Path:
    """Write a report into the folder `out`, from stored tables alone, and return its page."""
    from trainlab.analysis.report.page import write_report

    return write_report(results if isinstance(results, Results) else load(results), Path(out))


def _carry_out(
    sources: list[StudyLike],
    out: str | Path,
    device: str,
    engine: str,
    count: int | None,
    scheduler: "str | Client | None",
    shard: str | None,
    progress: bool,
    *,
    timed: bool = False,
    retime: bool = False,
) -> Results:
    studies = [source if isinstance(source, Study) else Study.read(source) for source in sources]
    part = None if shard is None else Shard.parse(shard)

    from trainlab.training.environment import this_machine
    from trainlab.training.plan import make_plan
    from trainlab.training.runner import Runner

    with _workers(count, scheduler) as workers:
        machine = workers.machine(device)
        here = this_machine(device) if timed and scheduler is not None else machine
        if unlike := differences(machine.environment, here.environment):
            raise TrainlabError(
                f"bench times its cases here, but the workers differ from this machine in {unlike}"
                ". Start it on a machine like theirs, or only train, with `run`"
            )
        studies = studies or [Study.read(name) for name in default_studies(machine.device.type)]
        plan, store = make_plan(studies, machine, engine), Store(out)
        plan = plan.part(part) if part else plan
        with store.recording(plan.manifest):
            for planned in plan.studies:
                Runner(planned, plan.device, store).run(workers, progress)
            if timed:
                from trainlab.training.timing.session import time_plan

                time_plan(plan, store, retime=retime, progress=progress)
            if part:
                store.add_receipt(plan.manifest.id, str(part), timed)
            return load(out)


def _workers(
    count: int | None, scheduler: "str | Client | None"
) -> "AbstractContextManager[Workers]":
    if scheduler is None:
        from trainlab.training.workers import LocalWorkers

        return nullcontext(LocalWorkers(count))
    if count is not None:
        raise TrainlabError("give workers or a scheduler, not both: a cluster has its own workers")
    if not find_spec("distributed"):
        raise TrainlabError("a scheduler needs Dask: install trainlab with its extra, [dask]")
    from trainlab.training.cluster import connected

    return connected(scheduler)
