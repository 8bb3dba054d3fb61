"""Training on a Dask cluster. Packs go out with the user's modules, and records come back."""

import logging
import os
import pickle
import sys
import threading
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Executor, Future, wait
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import TypeVar

import torch
from distributed import Client, KilledWorker

from trainlab.errors import TrainlabError, differences
from trainlab.training import environment
from trainlab.training.engines.base import Pack
from trainlab.training.environment import Machine, this_machine
from trainlab.training.parcel import Files, Parcel
from trainlab.training.workers import Finished, Pool, work_on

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


class Cluster:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._files: dict[str, Files] = {}
        self._waiting = False

    def machine(self, device: str) -> Machine:
        """That of whichever worker answers first. Each pack checks that its own is the same."""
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
        if machine.environment["training_code"] != environment.IMPORTED_CODE:
            raise TrainlabError(
                "the Dask workers have another version of trainlab; install this one there, and "
                "restart them"
            )
        self._machine = machine
        return machine

    @contextmanager
    def started(self, device: torch.device, useful: int) -> Iterator[Pool]:
        executor = self._client.get_executor(pure=False)

        def submit(pack: Pack) -> Future[Finished]:
            parcel = Parcel(pack, self._files)
            return _submit(executor, _work_on_parcel, parcel, self._machine)

        try:
            # More packs than workers also tell an adaptive cluster to grow.
            yield Pool(submit, self._size, lambda: 2 * self._size())
        finally:
            if self._client.status == "running":
                executor.shutdown(wait=False)

    def _size(self) -> int:
        workers = len(self._client.nthreads())
        if not workers and not self._waiting:
            print("The Dask cluster has no worker; waiting for one", file=sys.stderr, flush=True)
        self._waiting = not workers
        return max(1, workers)


# What follows runs on a worker.

# PyTorch's switches and random state belong to the process, which a worker's threads share.
_one_at_a_time = threading.Lock()
_IMPORT = uuid.uuid4()


def _survey(device: str) -> tuple[Machine, object]:
    try:
        return this_machine(device), _this_process()
    except TrainlabError as error:
        raise TrainlabError(f"on a Dask worker: {error}") from None


def _this_process() -> object:
    return _IMPORT, os.getpid()  # containers share process ids, and forks share an import


_own_machine = cache(this_machine)


def _work_on_parcel(parcel: Parcel, planned_for: Machine) -> Finished:
    own = _own_machine(planned_for.device.type)
    if unlike := differences(planned_for.environment, own.environment):
        raise TrainlabError(
            f"the Dask workers differ in {unlike}, so a trial's bits would depend on which of "
            f"them trained it. {_RESUME}, on workers that are alike"
        )
    with _one_at_a_time, parcel.opened() as pack:
        return work_on(pack)
