"""One training step of each combination. Try: pytest benchmarks -k "relu and adam" """

from pytest_benchmark.fixture import BenchmarkFixture

from trainlab.training.timing.cases import Case, Timer


def test_step(benchmark: BenchmarkFixture, timer: Timer, case: Case) -> None:
    timer.time(benchmark, case)
