"""Running the benchmark cases from `trainlab bench`, in a pytest session of its own."""

import io
import os
import tempfile
from collections import Counter
from collections.abc import Callable, Hashable
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import pytest
from pytest_benchmark.fixture import BenchmarkFixture

from trainlab.errors import TrainlabError
from trainlab.execution.plan import Plan
from trainlab.progress import Progress
from trainlab.store.folder import Store
from trainlab.store.records import TimingRecord
from trainlab.timing.cases import Case, cases, timing

# A shared machine runs at half speed for seconds on end, far longer than one case takes. So
# every case is timed once, and then every case again.
PASSES = 3

_TEST_FILE = "def test_step(benchmark, case, time_case):\n    time_case(benchmark, case)\n"


def time_plan(plan: Plan, store: Store, *, retime: bool, progress: bool) -> None:
    """Make the passes that the folder lacks; with `retime`, all of them."""
    everything = cases(plan)
    made = Counter[Hashable]() if retime else _passes_made(store)
    total = sum(PASSES - made[case.key] for case in everything)
    with timing(plan, store) as timer, Progress("timing", total, "passes", shown=progress) as bar:
        for number in range(1, PASSES + 1):
            due = [case for case in everything if made[case.key] == number - 1]
            if due:
                _run_pytest(_Plugin([replace(c, pass_number=number) for c in due], timer.time, bar))
                timer.write()
                made = _passes_made(store)
        bar.finish()  # a case that diverged or raised has made fewer passes


def _passes_made(store: Store) -> Counter[Hashable]:
    made = Counter[Hashable]()
    columns = ["cell", "provenance", "weights", "status", "pass_number"]
    for row in store.read(TimingRecord, columns).to_pylist():
        passes = {"ok": row["pass_number"], "diverged": PASSES, "error": 0}[row["status"]]
        made[row["cell"], row["provenance"], row["weights"]] = passes
    return made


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
        self._bar.advance()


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
