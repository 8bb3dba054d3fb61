"""Running the benchmark cases from `trainlab bench`, in a pytest session of its own."""

import io
import os
import tempfile
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from unittest.mock import patch

import pytest
from pytest_benchmark.fixture import BenchmarkFixture

from trainlab.errors import TrainlabError
from trainlab.progress import Progress
from trainlab.records import TimingRecord
from trainlab.store import Store
from trainlab.training.plan import Plan
from trainlab.training.timing.cases import Case, cases, timing

_TEST_FILE = "def test_step(benchmark, case, time_case):\n    time_case(benchmark, case)\n"


def time_plan(plan: Plan, store: Store, *, retime: bool, progress: bool) -> None:
    """Time each case that the folder has no timing for; with `retime`, every case."""
    stored = store.read(TimingRecord, ["cell", "provenance", "weights", "status"]).to_pylist()
    status = {(row["cell"], row["provenance"], row["weights"]): row["status"] for row in stored}
    wanted = [
        case
        for case in cases(plan)
        if retime or status.get((*case.cell.key, case.weights), "error") == "error"
    ]
    if not wanted:
        return
    with (
        timing(plan, store) as timer,
        Progress("timing", len(wanted), "cases", shown=progress) as bar,
    ):
        _run_pytest(_Plugin(wanted, timer.time, bar))


class _Plugin:
    def __init__(
        self, wanted: list[Case], time: Callable[[BenchmarkFixture, Case], None], bar: Progress
    ) -> None:
        self._cases, self._time, self._bar = wanted, time, bar
        self.fatal: TrainlabError | None = None

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        metafunc.parametrize("case", self._cases, ids=repr)

    @pytest.fixture
    def time_case(self) -> Callable[[BenchmarkFixture, Case], None]:
        return self._time

    def pytest_exception_interact(self, node: pytest.Item, call: pytest.CallInfo[None]) -> None:
        if call.excinfo and isinstance(call.excinfo.value, TrainlabError):  # a full disk, say
            self.fatal = call.excinfo.value
            node.session.shouldfail = str(self.fatal)

    def pytest_runtest_logfinish(self) -> None:
        self._bar.advance(1)


def _run_pytest(plugin: _Plugin) -> None:
    """Cut off from the configuration, plugins and options of whatever project we are in."""
    isolated = {"PYTEST_ADDOPTS": "", "PYTEST_PLUGINS": "", "PYTEST_XDIST_WORKER": ""}
    log = io.StringIO()
    with (
        tempfile.TemporaryDirectory(prefix="trainlab_") as scratch,
        patch.dict(os.environ, isolated),
        redirect_stdout(log),
    ):
        test_file, config = Path(scratch, f"{Path(scratch).name}.py"), Path(scratch, "pytest.ini")
        test_file.write_text(_TEST_FILE)
        config.touch()
        arguments = [
            *(str(test_file), f"--config-file={config}", f"--benchmark-storage={scratch}"),
            *("--disable-plugin-autoload", "-p", "pytest_benchmark.plugin", "--noconftest"),
            *("-p", "no:cacheprovider", "-p", "no:faulthandler", "--import-mode=importlib"),
            *("--capture=no", "--assert=plain", "--tb=line", "--benchmark-quiet"),
        ]
        code = pytest.main(arguments, plugins=[plugin])
    if plugin.fatal:
        raise plugin.fatal
    if code == pytest.ExitCode.INTERRUPTED:
        raise KeyboardInterrupt
    if code not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):  # failures are in the table
        raise RuntimeError(f"pytest could not run the benchmark cases:\n{log.getvalue()}")
