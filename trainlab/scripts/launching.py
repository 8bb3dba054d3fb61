"""Starting a script with the observer in it, and ending all of its processes."""

import json
import os
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from trainlab.errors import TrainlabError
from trainlab.scripts.observed import Observed
from trainlab.scripts.observer.journal import VARIABLE, Orders
from trainlab.scripts.script import Script

_PACKAGE = Path(__file__).resolve().parent.parent
_POLL, _STRAGGLING = 0.02, 2  # seconds
_SITECUSTOMIZE = """
import os, sys
from trainlab.scripts.observer import install

install()
# The environment may have a module of this name too.
shelf, own = os.path.dirname(__file__), sys.modules.pop(__name__)
place = sys.path.index(shelf)
del sys.path[place]
try:
    import sitecustomize
except ModuleNotFoundError as error:
    if error.name != __name__:
        raise
finally:
    sys.path.insert(place, shelf)
    sys.modules[__name__] = own
"""
# Once its input closes, as it does even if trainlab is killed, it ends each process that has this
# run's orders among its variables.
_JANITOR = (
    'read _; grep -lsF -- "$0" /proc/[0-9]*/environ | cut -d/ -f3 | xargs -r kill -KILL; rm -r "$1"'
)


@dataclass(frozen=True)
class Place:
    """Where a command runs. By default, as it would from this shell."""

    directory: Path = field(default_factory=Path.cwd)
    variables: Mapping[str, str] = field(default_factory=dict)
    tree: str = ""  # the working tree,
    copy: str = ""  # and the copy that stands in for it

    def moved(self, text: str) -> str:
        """With each path into the tree leading to the copy."""
        whole = rf"(?<![\w./~]){re.escape(self.tree)}(?![^/\s:,;'\"])"
        return re.sub(whole, lambda _: self.copy, text) if self.tree else text


class Running:
    def __init__(self, script: Script, child: "subprocess.Popen[bytes]", folder: Path) -> None:
        self._script, self._child, self._folder = script, child, folder
        self._has_hung = False

    def wait(self) -> bool:
        """Until it has ended, or waits for its turn. It returns whether it has ended."""
        heard, size = time.monotonic(), 0
        while self._child.poll() is None and not self._has_hung:
            if size != (size := sum(path.stat().st_size for path in self._folder.glob("*.jsonl"))):
                heard = time.monotonic()
            stopped = {_status(each) == psutil.STATUS_STOPPED for each in self._reporters()}
            # One that reports need not be one that trains.
            if stopped == {True} or (True in stopped and time.monotonic() - heard > _STRAGGLING):
                return False
            self._has_hung = time.monotonic() - heard > self._script.timeout
            time.sleep(_POLL)
        return True

    def go_on(self) -> None:
        for process in self._processes():
            with suppress(psutil.NoSuchProcess):
                process.send_signal(signal.SIGCONT)

    def end(self) -> None:
        for process in self._processes():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self._child.wait()

    def _reporters(self) -> Iterator[psutil.Process]:
        """Those that have a journal, and not whichever has since been given one's number."""
        for path in self._folder.glob("*.jsonl"):
            with suppress(psutil.NoSuchProcess):
                process = psutil.Process(int(path.stem))
                is_its_own = process.create_time() < path.stat().st_mtime + 2
                if is_its_own and process.status() != psutil.STATUS_ZOMBIE:
                    yield process

    def _processes(self) -> list[psutil.Process]:
        found = []
        child = [psutil.Process(self._child.pid)] if self._child.returncode is None else []
        for process in [*child, *self._reporters()]:
            with suppress(psutil.NoSuchProcess):
                found += [*process.children(recursive=True), process]
        return found

    def observed(self) -> Observed:
        """Once it has ended."""
        code = self._child.returncode
        self.end()
        if self._has_hung:
            failure = f"made no update for {self._script.timeout:g} s, and was ended (--timeout)"
        elif code:
            failure = f"was ended by signal {-code}" if code < 0 else f"exited with code {code}"
        else:
            failure = ""
        output = (self._folder / "output").read_text(errors="replace")
        return Observed.read(self._script, self._folder, output, failure)


def _status(process: psutil.Process) -> str | None:
    with suppress(psutil.NoSuchProcess):
        return str(process.status())
    return None


@contextmanager
def started(script: Script, seed: int, place: Place, orders: Orders) -> Iterator[Running]:
    with ExitStack() as held:
        folder = Path(tempfile.mkdtemp(prefix="trainlab_"))
        marker = f'"folder": {json.dumps(str(folder))}'
        janitor = ["sh", "-c", _JANITOR, marker, str(folder)]
        held.enter_context(
            subprocess.Popen(
                janitor, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True
            )
        )
        (folder / "trainlab").symlink_to(_PACKAGE)
        (folder / "sitecustomize.py").write_text(_SITECUSTOMIZE)
        steps = orders.steps or script.steps
        orders = orders._replace(folder=str(folder), steps=steps, tree=place.tree, copy=place.copy)
        variables = {name: place.moved(value) for name, value in os.environ.items()}
        variables |= {**place.variables, VARIABLE: json.dumps(orders._asdict())}
        path = [str(folder), variables.get("PYTHONPATH")]
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, path))
        words = [place.moved(word) for word in script.words(seed)]
        try:
            child = subprocess.Popen(
                words,
                cwd=place.directory,
                env=variables | {"PWD": str(place.directory), "PYTHONUNBUFFERED": "1"},
                stdin=subprocess.DEVNULL,
                stdout=held.enter_context((folder / "output").open("wb")),
                stderr=subprocess.STDOUT,
                start_new_session=True,  # Ctrl-C is for this process to handle
            )
        except OSError as error:
            raise TrainlabError(f"cannot start {words[0]}: {error.strerror}") from None
        held.callback((running := Running(script, child, folder)).end)
        yield running


def run(script: Script, seed: int, orders: Orders, place: Place | None = None) -> Observed:
    with started(script, seed, place or Place(), orders) as running:
        while not running.wait():
            running.go_on()
        return running.observed()


def in_turns(script: Script, seed: int, places: Sequence[Place], turn: int) -> list[Observed]:
    """They start together, and then only one at a time is awake, for `turn` updates. So a slow
    spell of the machine falls on all."""
    orders = Orders(times=True, turn=turn)
    with ExitStack() as held:
        every = [held.enter_context(started(script, seed, place, orders)) for place in places]
        left = [each for each in every if not each.wait()]
        while left:
            for each in list(left):
                each.go_on()
                if each.wait():
                    each.end()
                    left.remove(each)
        return [each.observed() for each in every]
