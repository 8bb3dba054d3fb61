"""Progress on standard error: a bar in a terminal, and a line now and then in a log."""

import random
import sys
import time
from datetime import timedelta
from typing import Self

_callers_state = random.getstate()  # rich draws from this stream as it is imported
import rich.console  # noqa: E402
import rich.progress  # noqa: E402

random.setstate(_callers_state)

_SECONDS_BETWEEN_LOG_LINES = 30


class Progress:
    def __init__(self, title: str, total: int, unit: str, *, shown: bool) -> None:
        self._title, self._total, self._unit = title, total, unit
        self._done, self._note = 0, ""
        self._seconds_left: float | None = None
        self._started = self._logged = time.monotonic()
        console = rich.console.Console(file=sys.stderr)
        interactive = console.is_interactive or console.is_jupyter
        self._logs = shown and not interactive and total > 0
        self._bar = rich.progress.Progress(
            rich.progress.TextColumn("{task.description}", markup=False),
            rich.progress.BarColumn(),
            rich.progress.TextColumn("{task.fields[state]}"),
            console=console,
            disable=not (shown and interactive and total > 0),
            # A drawing thread would take the interpreter from the step that is being timed.
            auto_refresh=False,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._task = self._bar.add_task(title, total=total, state=self._state())

    def __enter__(self) -> Self:
        if not self._bar.disable:
            self._bar.start()
        self._log()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()
        self._log()

    def advance(self, count: int = 1) -> None:
        """Count more of many pieces of work that cost much the same."""
        done, elapsed = self._done + count, time.monotonic() - self._started
        self.update(done, self._total, elapsed * (self._total / done - 1))

    def update(self, done: int, total: int, seconds_left: float | None, note: str = "") -> None:
        self._done, self._total, self._seconds_left, self._note = done, total, seconds_left, note
        self._bar.update(
            self._task, completed=self._done, total=self._total, state=self._state(), refresh=True
        )
        if time.monotonic() - self._logged > _SECONDS_BETWEEN_LOG_LINES:
            self._log()

    def finish(self) -> None:
        self.update(self._done, self._done, 0)

    def _state(self) -> str:
        elapsed = time.monotonic() - self._started
        state = f"{self._done:,}/{self._total:,} {self._unit}, {timedelta(seconds=int(elapsed))}"
        if self._seconds_left is not None and self._done < self._total:
            state += f", about {timedelta(seconds=round(self._seconds_left))} left"
        return f"{state}; {self._note}" if self._note else state

    def _log(self) -> None:
        if self._logs:
            print(f"{self._title}: {self._state()}", file=sys.stderr, flush=True)
        self._logged = time.monotonic()
