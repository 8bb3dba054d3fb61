"""What needs PyTorch is imported late: xdist starts no worker until it has loaded this file."""

import os

# Beside other tests, a pool's idle threads would spin on the core that those need.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Compiled kernels are kept from run to run, and the user's own cache is left alone.
os.environ.setdefault("NUMBA_CACHE_DIR", f"{__file__.removesuffix('conftest.py')}../.tools/cache")

import atexit
import compileall
import gc
import io
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import loky
import pytest
from filelock import FileLock

import trainlab

ROOT = Path(__file__).parent.parent


def pytest_configure(config):
    if not hasattr(config, "workerinput"):  # without bytecode each process would compile these
        for package in ("trainlab", "benchmarks"):
            compileall.compile_dir(ROOT / package, quiet=1)
    if config.getoption("dist", "no") == "no":  # else this process only hands out the tests
        from hypothesis import settings

        settings.register_profile(
            "seeded", derandomize=True, deadline=None, max_examples=30, database=None
        )
        settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What the imports make lives on, so the garbage collector is kept away from it."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000)
        gc.enable()


@pytest.fixture(scope="session", autouse=True)
def data_folder(tmp_path_factory):
    """MNIST-1D is generated here once, and the user's own cache is left alone."""
    with pytest.MonkeyPatch.context() as patch:
        folder = tmp_path_factory.mktemp("data")
        patch.setenv("TRAINLAB_DATA", str(folder))
        patch.delenv("PYTEST_XDIST_WORKER", False)  # or a pytest that we start would not time
        yield folder


@pytest.fixture(scope="session", autouse=True)
def warm_workers(tmp_path_factory):
    import warm_workers as forked

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(forked, "python", partial(_stand_in, tmp_path_factory))
        patch.setattr(loky, "ProcessPoolExecutor", forked.executor)
        yield


@pytest.fixture(scope="session", autouse=True)
def no_waiting_for_the_disk():
    """Only a power cut could tell, and no test makes one."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda file: None)
        yield


@pytest.fixture(scope="session")
def stand_in_for_python(tmp_path_factory):
    return _stand_in(tmp_path_factory)


def _stand_in(tmp_path_factory):
    """xdist's workers share one server, since none of them exits before all have finished."""
    from helpers import REAL_PYTHON, wait_until

    shared = tmp_path_factory.getbasetemp()
    program = (shared.parent if shared.name.startswith("popen-gw") else shared) / "bin" / "python"
    with FileLock(program.parent / "lock"):
        if not program.exists():
            address = Path(tempfile.mkdtemp(), "socket")  # its path must be short
            atexit.register(shutil.rmtree, address.parent)
            command = [REAL_PYTHON, "-uP", ROOT / "tests" / "warm_python.py", address]
            atexit.register(subprocess.Popen(command, stdin=subprocess.PIPE).terminate)
            wait_until(address.exists)
            program.write_text(
                f"#!{REAL_PYTHON} -IS\nimport sys\nsys.path.append({str(ROOT / 'tests')!r})\n"
                f"import warm_python\nwarm_python.stand_in({str(address)!r})\n"
            )
            program.chmod(0o755)
    return program


@pytest.fixture
def warm_python(stand_in_for_python, monkeypatch):
    """The Pythons that this test starts, and that those start, have PyTorch imported already."""
    monkeypatch.setattr(sys, "executable", str(stand_in_for_python))
    # Or pytest would compile all of trainlab from source, as it does any package with a plugin.
    monkeypatch.setenv("PYTEST_ADDOPTS", "--assert=plain")


@pytest.fixture(autouse=True)
def quick_figures(request, monkeypatch):
    """Each is drawn and saved, but laid out in two widths only for a test that asks for that."""
    from trainlab.reporting import canvas

    def render(draw):
        figure, file = canvas.drawn(draw), io.BytesIO()
        figure.set_layout_engine(None)
        figure.savefig(file, format="svg")
        return canvas.Images(b"no picture", file.getvalue(), file.getvalue())

    if "real_figures" not in request.fixturenames:
        monkeypatch.setattr("trainlab.reporting.writing.render", render)


@pytest.fixture(autouse=True)
def no_remembered_weights():
    """Some tests change what a built-in init does."""
    from trainlab.engines.fused import learner

    learner._remembered.cache_clear()


@pytest.fixture
def many_small_tables():
    """For made-up results. Each operation on Arrow's strings costs more than so few rows do."""
    import pandas as pd

    with pd.option_context("mode.string_storage", "python"):
        yield


@pytest.fixture
def real_figures():
    pass


@pytest.fixture
def cold_workers(monkeypatch):
    monkeypatch.setattr(loky, "ProcessPoolExecutor", loky.process_executor.ProcessPoolExecutor)


@pytest.fixture
def made_up_public_sets(monkeypatch):
    from helpers import stand_in_for_public_sets

    stand_in_for_public_sets(monkeypatch)


@pytest.fixture
def pinned_switches():
    from trainlab.runtime.switches import pinned

    with pinned():
        yield


@pytest.fixture(scope="session")
def benched(tmp_path_factory):
    """A real run of 12 combinations, of which a wide init with no norm makes some diverge."""
    study = trainlab.Study(
        name="small",
        dataset="mnist1d",
        model={"name": "mlp", "depth": 4},
        init=["kaiming", "wide_normal"],
        activation=["identity", "tanh", "relu"],
        optimizer=["sgd", "adam"],
        batch_size=256,
        lr=0.03,
        epochs=2,
    )
    out = tmp_path_factory.mktemp("benched")
    return trainlab.bench(study, out=out, device="cpu", workers=0, progress=False)
