"""Where packs run: in this process, or in pools of others, behind `concurrent.futures`."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, as_completed
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeVar

import loky
import torch

from trainlab.errors import TrainlabError
from trainlab.training import environment
from trainlab.training.engines.base import Pack
from trainlab.training.engines.execute import Outcome, execute
from trainlab.training.environment import Machine

_MOST_BY_DEFAULT = 16  # each worker holds its own copy of PyTorch and of the data
# Else loky takes a worker that loads a larger data set for one that leaks, and restarts it.
_NO_RESTARTS = {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e18"}

T = TypeVar("T")


class Finished(NamedTuple):
    outcomes: list[Outcome]
    seconds: float


def work_on(pack: Pack) -> Finished:
    start = time.monotonic()
    return Finished(execute(pack), time.monotonic() - start)


class Pool(NamedTuple):
    submit: Callable[[Pack], Future[Finished]]
    size: Callable[[], int]  # a cluster's can change
    room: Callable[[], int]  # how many packs to have out at once


class Workers(Protocol):
    def machine(self, device: str) -> Machine:
        """What they train on, if asked for this device."""

    def started(self, device: torch.device, useful: int) -> AbstractContextManager[Pool]:
        """No work outlives the block, so none can disturb a timing that follows it."""


@dataclass(frozen=True)
class LocalWorkers:
    count: int | None = None  # by default one for each core, or for each GPU

    def __post_init__(self) -> None:
        if self.count is not None and self.count < 1:
            raise TrainlabError(f"workers = {self.count}: there must be at least 1")

    def machine(self, device: str) -> Machine:
        return environment.this_machine(device)

    @contextmanager
    def started(self, device: torch.device, useful: int) -> Iterator[Pool]:
        gpus = like_gpus() if device.type == "cuda" else []
        if (count := self.size(device, useful)) == 1:
            yield Pool(work_here, lambda: 1, lambda: 1)
            return
        with ExitStack() as stack:
            if gpus:
                own = [_processes(1, gpus[worker % len(gpus)]) for worker in range(count)]
                yield _one_pack_each([stack.enter_context(each) for each in own])
            else:
                shared = stack.enter_context(_processes(count, None))
                # Spare packs keep the workers busy while results are being stored.
                yield Pool(
                    lambda p: shared.submit(work_on, p), lambda: count, lambda: 2 * count - 1
                )

    def results(self, jobs: Sequence[Callable[[], T]], device: torch.device) -> Iterator[T]:
        """Of work that is not a pack, as it finishes. On CUDA it is all done in this process."""
        if device.type == "cuda" or (count := self.size(device, len(jobs))) <= 1:
            yield from (job() for job in jobs)
            return
        with _processes(count, None) as pool:
            yield from (future.result() for future in as_completed(map(pool.submit, jobs)))

    def size(self, device: torch.device, useful: int) -> int:
        gpus = like_gpus() if device.type == "cuda" else []
        return min(self.count or len(gpus) or min(loky.cpu_count(), _MOST_BY_DEFAULT), useful)


def like_gpus() -> list[int]:
    """The current GPU and the others of its model. Another model would give other bits."""
    current = torch.cuda.current_device()
    name = torch.cuda.get_device_name
    alike = (gpu for gpu in range(torch.cuda.device_count()) if name(gpu) == name(current))
    return sorted(alike, key=lambda gpu: gpu != current)


def work_here(pack: Pack) -> Future[Finished]:
    future: Future[Finished] = Future()
    future.set_result(work_on(pack))
    return future


def _one_pack_each(executors: list[Executor]) -> Pool:
    latest: dict[Executor, Future[Finished]] = {}

    def submit(pack: Pack) -> Future[Finished]:
        idle = next(each for each in executors if each not in latest or latest[each].done())
        latest[idle] = idle.submit(work_on, pack)
        return latest[idle]

    return Pool(submit, lambda: len(executors), lambda: len(executors))


@contextmanager
def _processes(count: int, gpu: int | None) -> Iterator[Executor]:
    if environment.code_digest() != environment.IMPORTED_CODE:  # workers would import the new
        raise TrainlabError("trainlab's code has changed since it was imported; start again")
    # loky starts fresh interpreters, which is safe with CUDA, and needs no `__main__` guard.
    pool = loky.ProcessPoolExecutor(
        count, initializer=_settle_in, initargs=(os.getpid(), gpu), env=_NO_RESTARTS
    )
    try:
        yield pool
    except BrokenExecutor as error:
        raise TrainlabError(
            "a worker was killed, perhaps for lack of memory. Finished trials are kept: run the "
            "same command again, with fewer --workers or a lower batch_size if it recurs"
        ) from error
    finally:
        pool.shutdown(kill_workers=True)


def _settle_in(parent: int, gpu: int | None) -> None:
    follow_parent(parent)
    if gpu is not None:
        torch.cuda.set_device(gpu)


def follow_parent(parent: int) -> None:
    """Leave Ctrl-C to the parent, and end when it does, however it dies."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
