"""Where jobs run: in worker processes, or for a debugger in this one."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any, Self, TypeVar

import loky
import torch

from trainlab.errors import TrainlabError, last_line
from trainlab.execution import provenance
from trainlab.execution.jobs import Done, Job
from trainlab.execution.process import Order, Worker
from trainlab.execution.provenance import Machine
from trainlab.runtime.device import like_gpus
from trainlab.runtime.inputs import UNOBSERVED

_MOST_BY_DEFAULT = 16  # each worker holds its own copy of PyTorch and of the data

T = TypeVar("T")
Running = dict[Future[Done[Any]], Job[Any]]


class Workers:
    """They start when needed, and stay until the outermost `with` ends. No work outlives that
    block, so none can disturb a timing that follows it."""

    beside_this_process = False  # whether they are other processes of this machine
    _depth = 0

    def machine(self, device: str) -> Machine:
        """What they train on, if asked for this device."""
        return provenance.this_machine(device)

    def size(self, device: torch.device) -> int:
        return 1

    def finished(
        self, queue: deque[Job[T]], tick: Callable[[], None] = lambda: None
    ) -> Iterator[tuple[Job[T], Done[T]]]:
        """Each job as it ends. The queue may grow meanwhile, and `tick` is called now and then."""
        running: Running = {}
        while queue or running:
            self._hand_out(queue, running, patient=False)
            ended = wait(running, timeout=1, return_when=FIRST_COMPLETED).done
            results = [(running.pop(future), self._collect(future)) for future in ended]
            self._hand_out(queue, running, patient=True)
            yield from results
            tick()

    def _hand_out(self, queue: deque[Job[Any]], running: Running, patient: bool) -> None:
        """Move jobs from the queue to idle workers. While results are still to be stored, which
        may bring more jobs, be `patient`: hand out only what costs nothing to start."""
        raise NotImplementedError

    def _collect(self, future: Future[Done[Any]]) -> Done[Any]:
        return future.result()

    def stop(self) -> None:
        pass

    def __enter__(self) -> Self:
        self._depth += 1
        return self

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        if not self._depth:
            self.stop()


def local_workers(count: int | None) -> Workers:
    if count is not None and count < 0:
        raise TrainlabError(f"workers = {count}: give 1 or more, or 0 to train in this process")
    return ThisProcess() if count == 0 else Processes(count)


class ThisProcess(Workers):
    """Nothing here can end a trial, survive its crash, or see what it reads."""

    def perform(self, job: Job[T]) -> Done[T]:
        if job.timeout:
            raise TrainlabError("a timeout needs a worker process to end; give 1 or more workers")
        start = time.monotonic()
        job.prepare()
        return Done(job.work(), time.monotonic() - start, UNOBSERVED)

    def _hand_out(self, queue: deque[Job[Any]], running: Running, patient: bool) -> None:
        if not patient:
            future: Future[Done[Any]] = Future()
            running[future] = job = queue.popleft()
            future.set_result(self.perform(job))


class Processes(Workers):
    beside_this_process = True

    def __init__(self, count: int | None = None) -> None:
        """By default one for each core, or for each GPU."""
        self._count = count
        self._all: list[Worker] = []
        self._busy: dict[Future[Done[Any]], Worker] = {}

    def size(self, device: torch.device) -> int:
        gpus = like_gpus() if device.type == "cuda" else []
        return self._count or len(gpus) or min(loky.cpu_count(), _MOST_BY_DEFAULT)

    def _hand_out(self, queue: deque[Job[Any]], running: Running, patient: bool) -> None:
        if queue and not self._all:
            device = queue[0].device
            gpus: Sequence[int | None] = like_gpus() if device.type == "cuda" else [None]
            self._all = [Worker(gpus[n % len(gpus)]) for n in range(self.size(device))]
        wishes: list[Callable[[Worker, Job[Any]], bool]] = [
            lambda worker, job: worker.code == job.code,
            lambda worker, job: worker.takes(job.code),
            lambda worker, job: True,
        ]
        for suits in wishes[: 1 if patient else None]:
            for worker in [each for each in self._all if each not in self._busy.values()]:
                if job := next((job for job in queue if suits(worker, job)), None):
                    queue.remove(job)
                    future = worker.submit(Order.of(job))
                    running[future], self._busy[future] = job, worker

    def _collect(self, future: Future[Done[Any]]) -> Done[Any]:
        return self._busy.pop(future).collect(future)

    def stop(self) -> None:
        for worker in self._all:
            worker.stop()
        self._all, self._busy = [], {}


def results(workers: Workers, work: Sequence[Callable[[], T]], device: torch.device) -> Iterator[T]:
    """Of work that is no trial, as it finishes. On CUDA it is all done in this process."""
    if device.type == "cuda" or min(workers.size(device), len(work)) <= 1:
        workers = ThisProcess()
    with workers:
        for _, done in workers.finished(deque(Job(each, device) for each in work)):
            if done.result is None:
                raise TrainlabError(f"a worker was lost ({last_line(done.ending)}); run it again")
            yield done.result
