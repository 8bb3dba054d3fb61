"""What the detectors share."""

from __future__ import annotations

from collections.abc import Sequence

from trainlab.scripts.observer import journal
from trainlab.scripts.observer.loop import Listener, Loop


class Detector(Listener):
    def __init__(self, loop: Loop) -> None:
        super().__init__(loop)
        self._found: set[str] = set()

    def report(self, name: str, line: str, evidence: str, update: int | None = None) -> None:
        """Only the first of each name."""
        if name not in self._found:
            self._found.add(name)
            journal.write("finding", name=name, line=line, evidence=evidence, update=update)

    def cannot_tell(self, name: str, why: str) -> None:
        journal.write("unchecked", name=name, why=why)


def some(names: Sequence[str]) -> str:
    more = f" and {len(names) - 3} more" if len(names) > 3 else ""
    return ", ".join(names[:3]) + more
