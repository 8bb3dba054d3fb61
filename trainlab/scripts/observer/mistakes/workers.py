"""The random streams that each worker of a DataLoader draws from. Two workers are two processes,
so trainlab's own process compares them."""

from __future__ import annotations

import random
import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import get_worker_info
from torch.utils.data._utils.fetch import _MapDatasetFetcher

from trainlab.scripts.observer import journal
from trainlab.scripts.observer.hooks import replace
from trainlab.scripts.observer.loaders import epoch_of
from trainlab.scripts.observer.loop import Loop
from trainlab.scripts.observer.mistakes.detector import Detector
from trainlab.scripts.observer.values import global_streams, state_of

_DEEPEST, _MOST_ITEMS = 6, 30


class Workers(Detector):
    """Only of a Dataset with indices. Those of a stream must shuffle alike to share it out."""

    def __init__(self, loop: Loop) -> None:
        super().__init__(loop)
        self._has_fetched = False
        self._seeds: set[int] = set()
        replace(_MapDatasetFetcher, "fetch")(self._fetch)

    def fetched(self, iterator: Any, batch: Any) -> None:
        if torch.is_grad_enabled() and iterator._base_seed not in self._seeds:
            self._seeds.add(iterator._base_seed)
            journal.write("loader", seed=iterator._base_seed, line=epoch_of(iterator).loader)

    def _fetch(self, original: Any, fetcher: Any, indices: Any) -> Any:
        if self._has_fetched or not (worker := get_worker_info()):
            return original(fetcher, indices)
        self._has_fetched, dataset = True, fetcher.dataset
        streams = global_streams() | dict(_streams_in(dataset, "dataset", set(), _DEEPEST))
        before = {name: state_of(stream) for name, stream in streams.items()}
        batch = original(fetcher, indices)
        drawn = {name: state for name, state in before.items() if state_of(streams[name]) != state}
        journal.write("worker", seed=worker.seed - worker.id, worker=worker.id, streams=drawn)
        return batch


def _streams_in(value: Any, name: str, seen: set[int], depth: int) -> Iterator[tuple[str, Any]]:
    kinds: list[type] = [torch.Generator, random.Random]
    if numpy := sys.modules.get("numpy.random"):
        kinds += [numpy.Generator, numpy.RandomState]
    if id(value) in seen or isinstance(value, (random.SystemRandom, type(sys))):
        return
    seen.add(id(value))
    if isinstance(value, tuple(kinds)):
        yield name, value
    elif depth:
        for part, each in _parts(value, name):
            yield from _streams_in(each, part, seen, depth - 1)


def _parts(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    """What it holds, and the global variables that its own code names."""
    if isinstance(value, (list, tuple)):
        yield from ((f"{name}[{at}]", each) for at, each in enumerate(value[:_MOST_ITEMS]))
    elif isinstance(value, dict):
        yield from (
            (f"{name}[{k!r}]", v)
            for (k, v), _ in zip(value.items(), range(_MOST_ITEMS), strict=False)
        )
    elif not isinstance(value, (type, torch.Tensor)):
        yield from ((f"{name}.{key}", each) for key, each in getattr(value, "__dict__", {}).items())
        methods = (getattr(type(value), each, None) for each in ("__getitem__", "__call__"))
        for code in (each for each in (value, *methods) if isinstance(each, type(_parts))):
            named = set(code.__code__.co_names) & set(code.__globals__)
            yield from ((key, code.__globals__[key]) for key in sorted(named))
