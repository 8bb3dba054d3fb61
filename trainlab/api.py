"""The Python API. PyTorch and the plotting libraries are imported only by what needs them."""

from pathlib import Path

from trainlab.analysis.results import Results, load
from trainlab.errors import TrainlabError
from trainlab.store import Store
from trainlab.study import Study

StudyLike = Study | str | Path  # a study, the name of a built-in one, or a TOML file


def run(
    study: StudyLike,
    out: str | Path,
    *,
    device: str = "auto",
    engine: str = "auto",
    workers: int | None = None,
    progress: bool = True,
) -> Results:
    """Train whatever the folder `out` still lacks of a study, and return its tables."""
    return _carry_out([study], out, device, engine, workers, progress, timed=False, retime=False)


def bench(
    *studies: StudyLike,
    out: str | Path,
    device: str = "auto",
    engine: str = "auto",
    workers: int | None = None,
    progress: bool = True,
    retime: bool = False,
) -> Results:
    """Train like `run`, then time each combination alone. `retime` replaces stored timings."""
    return _carry_out([*studies], out, device, engine, workers, progress, timed=True, retime=retime)


def report(results: Results | str | Path, out: str | Path) -> Path:
    """Write a report into the folder `out`, from stored tables alone, and return its page."""
    from trainlab.analysis.report.page import write_report

    return write_report(results if isinstance(results, Results) else load(results), Path(out))


def _carry_out(
    sources: list[StudyLike],
    out: str | Path,
    device: str,
    engine: str,
    workers: int | None,
    progress: bool,
    *,
    timed: bool,
    retime: bool,
) -> Results:
    if not sources:
        raise TrainlabError("name at least one study")
    if workers is not None and workers < 1:
        raise TrainlabError(f"workers = {workers}: there must be at least 1")
    studies = [source if isinstance(source, Study) else Study.read(source) for source in sources]

    from trainlab.training.plan import make_plan
    from trainlab.training.runner import Runner
    from trainlab.training.timing.session import time_plan

    plan, store = make_plan(studies, device, engine), Store(out)
    with store.recording(plan.manifest):
        for planned in plan.studies:
            Runner(planned, plan.device, store).run(workers, progress)
        if timed:
            time_plan(plan, store, retime=retime, progress=progress)
        return load(out)
