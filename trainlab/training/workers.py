"""Where packs run: in this process, or in a pool of others, behind `concurrent.futures`."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future
from contextlib import contextmanager
from typing import Any, TypeVar

import loky
import torch

from trainlab.errors import TrainlabError
from trainlab.training import environment

T = TypeVar("T")

_MOST_BY_DEFAULT = 16  # each worker holds its own copy of PyTorch and of the data


def default_workers(device: torch.device) -> int:
    return 1 if device.type == "cuda" else min(int(loky.cpu_count()), _MOST_BY_DEFAULT)


class InProcess(Executor):
    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()
        future.set_result(function(*args, **kwargs))
        return future


@contextmanager
def executor_for(workers: int) -> Iterator[Executor]:
    """No worker outlives the block, so none can disturb a timing that follows it."""
    if workers == 1:
        yield InProcess()
        return
    if environment.code_digest() != environment.IMPORTED_CODE:  # workers would import the new
        raise TrainlabError("trainlab's code has changed since it was imported; start again")
    # loky starts fresh interpreters, which is safe with CUDA, and needs no `__main__` guard.
    pool = loky.ProcessPoolExecutor(workers, initializer=_follow, initargs=(os.getpid(),))
    try:
        yield pool
    except BrokenExecutor as error:
        raise TrainlabError(
            "a worker was killed, perhaps for lack of memory. Finished trials are kept: run the "
            "same command again, with fewer workers if it recurs"
        ) from error
    finally:
        pool.shutdown(kill_workers=True)


def _follow(parent: int) -> None:
    """Leave Ctrl-C to the parent, and end when it does, however it dies."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
