"""One training step of each combination. Try: pytest benchmarks -k "relu and adam" """

from pytest_benchmark.fixture import BenchmarkFixture

from trainlab.timing.suite import BoundCase


def test_step(benchmark: BenchmarkFixture, trainlab_case: BoundCase) -> None:
    trainlab_case.run(benchmark)
