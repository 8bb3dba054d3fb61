"""One worker process, which is started again whenever a job ends it or needs a fresh one."""

import faulthandler
import gc
import importlib
import io
import marshal
import multiprocessing
import os
import pickle
import re
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor, Future
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import CodeType
from typing import IO, Any, Self
from unittest.mock import patch

import cloudpickle
import loky
import torch

from trainlab.components import user_code
from trainlab.errors import TrainlabError
from trainlab.execution import provenance
from trainlab.execution.jobs import CRASHED, TIMED_OUT, Done, Job
from trainlab.runtime.device import synchronize
from trainlab.runtime.observation import Observer

# Else loky takes a worker that loads a larger data set for one that leaks, and restarts it.
_NO_RESTARTS = {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e18"}


@dataclass(frozen=True)
class Order:
    """A job as it travels. Opening it can import the user's modules, which must be observed."""

    job: bytes
    code: frozenset[str]
    timeout: float | None

    @classmethod
    def of(cls, job: Job[Any]) -> Self:
        _Pickler(pickled := io.BytesIO()).dump(job)
        return cls(pickled.getvalue(), job.code, job.timeout)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> Any:
        if isinstance(value, CodeType):  # cloudpickle would drop the file that a traceback names
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)


class Worker:
    def __init__(
        self, gpu: int | None = None, mirror: Path | None = None, path: Sequence[Path] = ()
    ) -> None:
        """`mirror` holds a copy of the user's files, and `path` is searched first for modules."""
        self._settings = gpu, mirror, tuple(path)
        self._held = ExitStack()
        self._executor: loky.ProcessPoolExecutor | None = None
        self.code: frozenset[str] = frozenset()

    def takes(self, code: frozenset[str]) -> bool:
        """Without a restart. A trial must not meet modules other than its own, which could change
        its bits, or hide from the observer what it reads."""
        return self.code <= code

    def submit(self, order: Order) -> Future[Done[Any]]:
        if not self.takes(order.code):
            self.stop()
        self._executor = self._executor or self._started()
        self.code, self._timeout = order.code, order.timeout
        try:
            # Python lets no daemon have children, lest they outlive it. These follow their parent.
            with patch.dict(vars(multiprocessing.current_process())["_config"], daemon=False):
                return self._executor.submit(
                    _perform, order, os.getpid(), self._log, *self._settings
                )
        except BrokenExecutor:  # it was killed while idle
            self.stop()
            return self.submit(order)

    def collect(self, future: Future[Done[Any]]) -> Done[Any]:
        try:
            done = future.result()
        except BrokenExecutor as error:
            done = Done(None, ending=_ending(self._log.read_text(), str(error), self._timeout))
        if done.ending or done.spoilt:
            self.stop()
        return done

    def stop(self) -> None:
        self._held.close()
        self._executor, self.code = None, frozenset()

    def _started(self) -> loky.ProcessPoolExecutor:
        if provenance.has_changed():  # it would import the new code
            raise TrainlabError("trainlab's code has changed since it was imported; start again")
        folder = self._held.enter_context(tempfile.TemporaryDirectory(prefix="trainlab_"))
        self._log = Path(folder, "last-words")
        self._log.touch()
        # loky starts a fresh interpreter, which is safe with CUDA, and needs no `__main__` guard.
        # Collecting garbage would take a fifth of the time of its imports.
        executor = loky.ProcessPoolExecutor(1, initializer=gc.disable, env=_NO_RESTARTS)
        self._held.callback(executor.shutdown, kill_workers=True)
        return executor


def _ending(last_words: str, complaint: str, timeout: float | None) -> str:
    """Where the process was, from its fault handler, and then what happened."""
    stacks = last_words.split("\n\n")
    stack = next((each for each in stacks if f"in {_perform.__name__}" in each), "")
    inside = stack.partition(f"in {_perform.__name__}")[0].splitlines()[:-1]
    frames = [line for line in inside if line.startswith("  File")]
    where = ["Traceback (most recent call last):", *reversed(frames)] if frames else []
    if last_words.startswith("Timeout"):
        return "\n".join([*where, f"{TIMED_OUT}: it passed its timeout of {timeout:g} s"])
    how = re.search(r"\{(\w+)\((-?\d+)\)\}", complaint)
    what = "ended"
    if how and how[1] == "SIGKILL":
        what = "was killed, perhaps for lack of memory; if so, lower --workers or batch_size"
    elif how:
        what = f"crashed with {how[1]}" if int(how[2]) < 0 else f"exited with code {how[2]}"
    return "\n".join([*where, f"{CRASHED}: its process {what}"])


def follow_parent(parent: int) -> None:
    """Leave Ctrl-C to the parent, and end when it does, however it dies."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


# What follows runs in the worker.


@cache
def _settled_in(
    parent: int, log: Path, gpu: int | None, mirror: Path | None, path: Sequence[Path]
) -> tuple[IO[str], Observer]:
    follow_parent(parent)
    gc.freeze()  # what the imports made lives on, and a collection need never walk it
    gc.enable()
    user_code.mirror = mirror
    sys.path[:0] = map(str, path)
    if gpu is not None:
        torch.cuda.set_device(gpu)
    return log.open("w"), Observer()


def _perform(order: Order, *settings: Any) -> Done[Any]:
    last_words, observer = _settled_in(*settings)
    faulthandler.enable(last_words)
    if order.code or order.timeout:
        # The first optimizer would. It takes seconds, and may load a temporary module.
        importlib.import_module("torch._dynamo")
    if order.code:
        observer.start()
        importlib.invalidate_caches()
    with user_code.from_source():
        with user_code.blamed("sending your code to a worker"):
            job: Job[Any] = pickle.loads(order.job)
        job.prepare()
        if order.timeout:
            # Its thread is not Python's, so it also ends a kernel that never returns.
            faulthandler.dump_traceback_later(order.timeout, exit=True, file=last_words)
        start = time.monotonic()
        try:
            result = job.work()
        finally:
            faulthandler.cancel_dump_traceback_later()
    seconds = time.monotonic() - start
    seen = observer.report() if order.code else ({}, frozenset())
    return Done(
        result,
        seconds,
        *seen,
        spoilt=_is_spoilt(job.device),
        read_its_output=observer.read_its_output,
    )


def _is_spoilt(device: torch.device) -> bool:
    """After a failed assertion in a kernel, every call to CUDA raises."""
    try:
        synchronize(device)
    except RuntimeError:
        return True
    return False
