"""The pytest plugin: `@pytest.mark.trainlab(STUDY)` gives a test a case for each combination.

Every pytest session loads this module, so it imports nothing more until a test has the mark.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from trainlab.timing.suite import BoundCase, Suite

_FIXTURE = "trainlab_case"
_SUITE = pytest.StashKey["Suite"]()


def pytest_addoption(parser: pytest.Parser) -> None:
    option = parser.getgroup("trainlab").addoption
    option("--trainlab-out", default="runs/cases", metavar="DIR", help="the results folder")
    option("--trainlab-device", default="auto", metavar="DEVICE", help="auto, cpu or cuda")
    option("--trainlab-workers", type=int, metavar="N", help="by default one a core, or one a GPU")
    option("--trainlab-rates-from", metavar="DIR", help="take this run's rates; do not tune")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "trainlab(*studies, train=True, passes=3): a trainlab_case for each combination. A study "
        "is a trainlab.Study, a built-in name, or a TOML file beside the test",
    )


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    mark = metafunc.definition.get_closest_marker("trainlab")
    if mark is None:
        return
    from trainlab.analysis.loading import load
    from trainlab.errors import TrainlabError
    from trainlab.timing.suite import Suite

    config = metafunc.config
    try:
        if _SUITE not in config.stash:
            device, workers, earlier = (
                config.getoption(f"trainlab_{name}") for name in ("device", "workers", "rates_from")
            )
            config.stash[_SUITE] = Suite(device, workers, load(earlier).rates if earlier else None)
        found = config.stash[_SUITE].cases(
            metafunc.definition.path.parent, *mark.args, **mark.kwargs
        )
    except TrainlabError as error:
        raise pytest.Collector.CollectError(f"trainlab: {error}") from None
    metafunc.parametrize(_FIXTURE, found, ids=repr, indirect=True)


@pytest.fixture(scope="session")
def _trainlab_suite(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
) -> "Iterator[Suite]":
    from trainlab.errors import TrainlabError

    config = request.config
    calls = (getattr(item, "callspec", None) for item in request.session.items)
    selected = [call.params[_FIXTURE] for call in calls if call and _FIXTURE in call.params]
    # xdist switches timing off too. A session that times nothing leaves the results alone.
    timed = not config._benchmarksession.disabled  # type: ignore[attr-defined]
    out = config.getoption("trainlab_out") if timed else tmp_path_factory.mktemp("untimed")
    try:
        with config.stash[_SUITE].running(selected, config.invocation_params.dir / out, timed):
            yield config.stash[_SUITE]
    except TrainlabError as error:
        pytest.exit(f"trainlab: {error}", pytest.ExitCode.USAGE_ERROR)


@pytest.fixture
def trainlab_case(request: pytest.FixtureRequest) -> "BoundCase":
    """One combination of the marked study. `trainlab_case.run(benchmark)` times it."""
    if not hasattr(request, "param"):
        pytest.fail("trainlab_case needs @pytest.mark.trainlab(STUDY) on its test", pytrace=False)
    suite: Suite = request.getfixturevalue("_trainlab_suite")
    return suite.bound(request.param)


@pytest.hookimpl(optionalhook=True)
def pytest_benchmark_update_machine_info(config: pytest.Config, machine_info: Any) -> None:
    if _SUITE in config.stash:  # pytest-benchmark's own description has no GPU
        environment = config.stash[_SUITE].machine.environment
        machine_info["trainlab"] = {k: environment[k] for k in ("device", "device_name", "torch")}


def pytest_report_collectionfinish(config: pytest.Config) -> str | None:
    if _SUITE not in config.stash:
        return None
    environment = config.stash[_SUITE].machine.environment
    return "trainlab: device {device}: {device_name}".format_map(environment)
