"""The cases come from trainlab's pytest plugin. This adds a choice of studies."""

import pytest

from trainlab import Study, TrainlabError

pytest_plugins = ["trainlab.plugin"]  # for a checkout that is not installed


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("trainlab").addoption(
        "--trainlab-study",
        action="append",
        default=[],
        help="a built-in name or a TOML file; may be repeated (default: those of `make bench`)",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    try:
        studies = list(map(Study.read, metafunc.config.getoption("trainlab_study")))
    except TrainlabError as error:
        raise pytest.Collector.CollectError(f"trainlab: {error}") from None
    metafunc.definition.add_marker(pytest.mark.trainlab(*studies, train=False, passes=1))
