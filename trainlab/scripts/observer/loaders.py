"""What each DataLoader has drawn. Importing this starts to follow them."""

from __future__ import annotations

from collections import deque
from typing import Any

from torch.utils.data import DataLoader, IterableDataset
from torch.utils.data.dataloader import _BaseDataLoaderIter
from torch.utils.weak import WeakIdKeyDictionary

from trainlab.scripts.observer import places
from trainlab.scripts.observer.hooks import replace
from trainlab.scripts.observer.values import checksum_of_object


class Epoch:
    """One iterator. Its workers get their indices some batches before those are delivered."""

    def __init__(self, loader: Any) -> None:
        # Known by its line, since a script may make it anew for each epoch.
        self.loader = places.made_at(loader)
        self.has_indices = not isinstance(loader.dataset, IterableDataset)
        self.drawn: deque[str] = deque()
        self.delivered = 0

    def indices_of_batch(self, iterator: Any) -> str | None:
        """A checksum of those of the batch that it has just delivered."""
        if not self.has_indices:
            return None
        while len(self.drawn) > 1 and self.delivered < iterator._num_yielded - 1:
            self.drawn.popleft()
            self.delivered += 1
        return self.drawn[0]


_epochs: Any = WeakIdKeyDictionary()


def epoch_of(iterator: Any) -> Epoch:
    return _epochs[iterator]


@replace(DataLoader, "__init__")
def _make(original: Any, loader: Any, *given: Any, **named: Any) -> None:
    original(loader, *given, **named)
    places.remember_line(loader)


@replace(_BaseDataLoaderIter, "__init__")
def _start(original: Any, iterator: Any, loader: Any) -> None:
    _epochs[iterator] = Epoch(loader)
    original(iterator, loader)


@replace(_BaseDataLoaderIter, "_reset")
def _start_again(original: Any, iterator: Any, loader: Any, *given: Any, **named: Any) -> None:
    _epochs[iterator] = Epoch(loader)
    original(iterator, loader, *given, **named)


@replace(_BaseDataLoaderIter, "_next_index")
def _draw(original: Any, iterator: Any) -> Any:
    indices = original(iterator)
    _epochs[iterator].drawn.append(checksum_of_object(repr(indices)))
    return indices
