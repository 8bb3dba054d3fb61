"""A side's process, and talking to it. The other end is `server`."""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import psutil

from trainlab.errors import TrainlabError
from trainlab.gate.sides import Side

# Collecting garbage takes a fifth of the time of importing PyTorch.
_PROGRAM = "import gc; gc.disable(); from trainlab.gate.server import serve; serve({}, {})"
_STANDARD_ERROR = 2


class Process:
    def __init__(self, side: Side, child: "subprocess.Popen[bytes]", answers: IO[str]) -> None:
        self.side, self._child, self._answers = side, child, answers

    def send(self, method: str, **arguments: Any) -> None:
        assert self._child.stdin
        with suppress(BrokenPipeError):  # `receive` will find that it has ended
            self._child.stdin.write(json.dumps([method, arguments]).encode() + b"\n")
            self._child.stdin.flush()

    def receive(self) -> Any:
        if not (line := self._answers.readline()):
            raise TrainlabError(
                f"the {self.side.name} side's process ({self.side.python}) ended with code "
                f"{self._child.wait()}; whatever it printed is above"
            )
        answer = json.loads(line)
        if "error" in answer:
            raise TrainlabError(f"on the {self.side.name} side, {answer['error']}")
        return answer["result"]

    def ask(self, method: str, **arguments: Any) -> Any:
        self.send(method, **arguments)
        return self.receive()

    def pin(self, turn: int) -> None:
        """On a shared machine each core has its own slow spells, so both sides must use one."""
        if hasattr(os, "sched_setaffinity"):
            cores = sorted(os.sched_getaffinity(0))
            # On CUDA the backward pass has a thread of its own.
            with suppress(psutil.NoSuchProcess):
                for thread in psutil.Process(self._child.pid).threads():
                    with suppress(ProcessLookupError):
                        os.sched_setaffinity(thread.id, {cores[turn % len(cores)]})


@contextmanager
def started(side: Side) -> Iterator[Process]:
    with tempfile.TemporaryDirectory(prefix="trainlab_") as shelf:
        # trainlab alone: beside an installed copy lies this environment's PyTorch.
        Path(shelf, "trainlab").symlink_to(side.package)
        path = [shelf, side.variables.get("PYTHONPATH"), *map(str, side.import_path)]
        variables = {**os.environ, **side.variables}
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, path))
        if data := variables.get("TRAINLAB_DATA"):
            variables["TRAINLAB_DATA"] = str(Path(data).expanduser().absolute())
        reading, writing = os.pipe()
        with os.fdopen(reading) as answers:
            try:
                child = subprocess.Popen(
                    [side.python, "-P", "-c", _PROGRAM.format(os.getpid(), writing)],
                    stdin=subprocess.PIPE,
                    stdout=_STANDARD_ERROR,
                    pass_fds=[writing],
                    cwd=side.directory,
                    env=variables,
                    start_new_session=True,  # Ctrl-C is for this process to handle
                )
            finally:
                os.close(writing)
            try:
                yield Process(side, child, answers)
            finally:
                child.kill()
                child.communicate()
