"""All that is wrong with a data set, in one message."""

from collections.abc import Iterator
from contextlib import contextmanager

from trainlab.errors import TrainlabError
from trainlab.wording import first_of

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
