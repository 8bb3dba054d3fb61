"""Makes a case of each combination of the chosen studies, and stores the timings."""

from collections.abc import Iterator
from typing import Any

import pytest

from trainlab import Study, TrainlabError
from trainlab.store import Store
from trainlab.study import default_studies
from trainlab.training.environment import this_machine
from trainlab.training.plan import Plan, make_plan
from trainlab.training.timing.cases import Timer, cases, timing

PLAN = pytest.StashKey[Plan]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("trainlab")
    group.addoption(
        "--trainlab-study",
        action="append",
        help="a built-in name or a TOML file; may be repeated (default: those of `make bench`)",
    )
    group.addoption("--trainlab-device", default="auto", help="auto, cpu or cuda")
    group.addoption("--trainlab-out", default="runs/cases", help="the results folder")


def pytest_configure(config: pytest.Config) -> None:
    try:
        machine = this_machine(config.getoption("trainlab_device"))
        names = config.getoption("trainlab_study") or default_studies(machine.device.type)
        config.stash[PLAN] = make_plan([Study.read(name) for name in names], machine)
    except TrainlabError as error:
        raise pytest.UsageError(str(error)) from None


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "case" in metafunc.fixturenames:
        metafunc.parametrize("case", cases(metafunc.config.stash[PLAN]), ids=repr)


def pytest_report_header(config: pytest.Config) -> str:
    environment = config.stash[PLAN].manifest.environment
    return "trainlab: device {device}: {device_name}".format_map(environment)


def pytest_benchmark_update_machine_info(config: pytest.Config, machine_info: Any) -> None:
    # pytest-benchmark's own description of the machine has no GPU.
    environment = config.stash[PLAN].manifest.environment
    machine_info["trainlab"] = {key: environment[key] for key in ("device", "device_name", "torch")}


@pytest.fixture(scope="session")
def timer(pytestconfig: pytest.Config, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Timer]:
    out = pytestconfig.getoption("trainlab_out")
    # xdist switches timing off too. A session that times nothing leaves the results alone.
    if pytestconfig._benchmarksession.disabled:
        out = tmp_path_factory.mktemp("untimed")
    plan, store = pytestconfig.stash[PLAN], Store(out)
    try:
        with store.recording(plan.manifest), timing(plan, store) as timer:
            yield timer
    except TrainlabError as error:
        pytest.exit(str(error), pytest.ExitCode.USAGE_ERROR)
