"""Training on a Dask cluster. Packs go out with the user's modules, and records come back."""

import itertools
import logging
import os
import pickle
import sys
import tempfile
import threading
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Executor, Future, wait
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any, TypeVar

import filelock
import platformdirs
import torch
from distributed import Client, KilledWorker

from trainlab.components.user_code import mirrored
from trainlab.engines.choice import engine_of
from trainlab.errors import TrainlabError, differences
from trainlab.execution import provenance
from trainlab.execution.jobs import Done, Job
from trainlab.execution.process import Order, Worker
from trainlab.execution.provenance import Machine, this_machine
from trainlab.execution.shipping import Packer, Shipment, at_home
from trainlab.execution.workers import Processes, Running, Workers
from trainlab.runtime.device import like_gpus
from trainlab.store.records import deciding

T = TypeVar("T")

_SECONDS_TO_CONNECT = 10
_SECONDS_BEFORE_A_WORD = 2
_RESUME = "Finished trials are kept: run the same command again"


@contextmanager
def connected(scheduler: str | Client) -> Iterator["Cluster"]:
    """A client that is handed in stays open."""
    with ExitStack() as stack:
        client = scheduler
        if not isinstance(client, Client):
            log = logging.getLogger("distributed")  # it would put tracebacks before our message
            stack.callback(log.setLevel, log.level)
            log.setLevel(logging.CRITICAL)
            client = stack.enter_context(_connect(client))
        assert isinstance(client, Client)
        try:
            yield Cluster(client)
        except KilledWorker as error:
            raise TrainlabError(
                f"one pack killed several Dask workers, perhaps for lack of memory. {_RESUME}"
            ) from error
        except Exception as error:
            if isinstance(error, CancelledError) or client.status != "running":
                raise TrainlabError(f"the Dask scheduler went away. {_RESUME}") from error
            raise


def _connect(address: object) -> Client:
    if not isinstance(address, str) or not address.strip():  # Dask would start its own cluster
        raise TrainlabError(f"scheduler = {address!r}: give a Dask client, or HOST:PORT")
    try:
        return Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise TrainlabError(f"cannot reach a Dask scheduler at {address}: {error}") from None


def _submit(executor: Executor, function: Callable[..., T], *arguments: object) -> Future[T]:
    """As bytes, which the scheduler passes on unopened, so that it needs no trainlab itself."""
    task = pickle.dumps(partial(function, *arguments))
    return executor.submit(lambda: pickle.loads(task)())  # a lambda travels whole, not by name


class Cluster(Workers):
    def __init__(self, client: Client) -> None:
        self._client, self._run = client, uuid.uuid4()
        self._here = Processes(1)
        self._packer = Packer(self._here)
        self._executor: Executor | None = None
        self._waiting = False

    def machine(self, device: str) -> Machine:
        """That of whichever worker answers first. Each job checks that its own is like enough."""
        answer = _submit(self._client.get_executor(pure=False), _survey, device)
        if wait([answer], timeout=_SECONDS_BEFORE_A_WORD).not_done:
            self._size()  # which says so, if the wait is for a worker
        machine: Machine
        try:
            machine, process = answer.result()
        except (ImportError, AttributeError) as error:
            raise TrainlabError(
                f"a Dask worker cannot import this trainlab ({error}); install it there"
            ) from None
        if process == _this_process():
            raise TrainlabError(
                "the Dask workers are threads of this process, which gains nothing, and lets other "
                "threads disturb their random draws; start the cluster with processes=True"
            )
        if machine.environment["training_code"] != provenance.code_digest(
            provenance.IMPORTED_SOURCES
        ):
            raise TrainlabError(
                "the Dask workers have another version of trainlab; install this one there, and "
                "restart them"
            )
        self._machine = machine
        return machine

    def size(self, device: torch.device) -> int:
        return self._size()

    def _hand_out(self, queue: deque[Job[Any]], running: Running, patient: bool) -> None:
        self._executor = self._executor or self._client.get_executor(pure=False)
        # More jobs than workers also tell an adaptive cluster to grow.
        while queue and len(running) < 2 * self._size():
            job = queue.popleft()
            portable = bool(job.cells) and all(engine_of(cell).portable for cell in job.cells)
            sent = Order.of(job), self._packer.shipment(job), self._machine, portable, self._run
            running[_submit(self._executor, _work_on, *sent)] = job

    def stop(self) -> None:
        self._here.stop()
        if self._executor and self._client.status == "running":
            self._executor.shutdown(wait=False)
        self._executor, self._run = None, uuid.uuid4()  # the next job gets a fresh process

    def _size(self) -> int:
        workers = len(self._client.nthreads())
        if not workers and not self._waiting:
            print("The Dask cluster has no worker; waiting for one", file=sys.stderr, flush=True)
        self._waiting = not workers
        return max(1, workers)


# What follows runs on a worker.

# A Dask worker hands each job to a process of its own, which a crash or a timeout can end.
_one_at_a_time = threading.Lock()
_held = ExitStack()
_IMPORT = uuid.uuid4()


def _survey(device: str) -> tuple[Machine, object]:
    try:
        return this_machine(device), _this_process()
    except TrainlabError as error:
        raise TrainlabError(f"on a Dask worker: {error}") from None


def _this_process() -> object:
    return _IMPORT, os.getpid()  # containers share process ids, and forks share an import


_own_machine = cache(this_machine)


def _work_on(
    order: Order, shipment: Shipment, planned_for: Machine, portable: bool, run: uuid.UUID
) -> Done[Any]:
    own = _own_machine(planned_for.device.type)
    if unlike := differences(
        *(deciding(each.environment, portable) for each in (planned_for, own))
    ):
        raise TrainlabError(
            f"the Dask workers differ in {unlike}, so a trial's bits would depend on which of "
            f"them trained it. {_RESUME}, on workers that are alike"
        )
    with _one_at_a_time:
        worker, mirror = _worker_for(run, own.device.type, tuple(shipment.import_path))
        shipment.unpack(mirror)
        return at_home(worker.collect(worker.submit(order)), mirror)


@lru_cache(maxsize=1)
def _worker_for(run: uuid.UUID, device: str, import_path: tuple[Path, ...]) -> tuple[Worker, Path]:
    """A fresh one for each run, since a Dask worker outlives many edits of the user's files."""
    _held.close()
    mirror = Path(_held.enter_context(tempfile.TemporaryDirectory(prefix="trainlab_")))
    gpu = _own_gpu()[0] if device == "cuda" else None
    worker = Worker(gpu, mirror, [mirrored(entry, mirror) for entry in import_path])
    _held.callback(worker.stop)
    return worker, mirror


@cache
def _own_gpu() -> tuple[int, filelock.BaseFileLock]:
    """The one that the fewest other workers of this host hold. Plain Dask shows each all GPUs."""
    folder = platformdirs.user_cache_path("trainlab", ensure_exists=True)
    cards = {gpu: torch.cuda.get_device_properties(gpu).uuid for gpu in like_gpus()}
    for seat in itertools.count():
        for gpu, card in cards.items():
            lock = filelock.FileLock(folder / f".gpu-{card}-{seat}.lock", thread_local=False)
            with suppress(filelock.Timeout):
                lock.acquire(timeout=0)
                return gpu, lock
    raise AssertionError
