"""What reading a data set has to tell its user."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from trainlab.errors import TrainlabError

_MOST_PROBLEMS = 20


class Problems:
    """Gathered, so that one message has them all."""

    def __init__(self) -> None:
        self._found: list[str] = []

    def add(self, problem: object) -> None:
        self._found.append(str(problem))

    @contextmanager
    def gathering(self) -> Iterator[None]:
        try:
            yield
        except TrainlabError as error:
            self.add(error)

    def refuse(self) -> None:
        found = list(dict.fromkeys(self._found))
        if len(found) > 1:
            found = [f"the data have {len(found)} problems:", *first_of(found, _MOST_PROBLEMS)]
        if found:
            raise TrainlabError("\n- ".join(found))


def first_of(items: Iterable[object], most: int) -> list[str]:
    words = list(map(str, items))
    return words if len(words) <= most else [*words[:most], f"{len(words) - most:,} more"]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")
