"""Checkpoints of a long pack, and its progress.

Code can keep state where no checkpoint reaches. So a checkpoint also holds the checksum of the
weights a few updates later, and a resumed pack that misses it starts again.
"""

import time
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trainlab.engines.base import Learner, Pack
from trainlab.engines.fingerprints import of_learner
from trainlab.engines.loop import Loop
from trainlab.errors import TrainlabError
from trainlab.runtime import observation
from trainlab.store.checkpoints import Arrays, Checkpoint

_PROOF_UPDATES = 3
_SECONDS_BETWEEN_NOTES = 2


class CannotResume(Exception):
    pass


class Resuming:
    def __init__(self, pack: Pack, checkpoint: Checkpoint, loop: Loop, learner: Learner) -> None:
        self._pack, self._checkpoint, self._loop, self._learner = pack, checkpoint, loop, learner
        self._recipe = recipe = pack.cell.recipe
        self._saved_at = self._noted_at = time.monotonic()
        self._unproven: tuple[int, Any, Arrays] | None = None
        self._owed: tuple[int, str] | None = None
        # What unobserved code has read may have changed before it resumes.
        self._saves = observation.is_observing() or not recipe.own_levels

    @property
    def owes_proof(self) -> bool:
        return self._owed is not None

    def stored_state(self) -> dict[str, Any] | None:
        with observation.loading_data():
            found = self._checkpoint.read() if self._saves else None
        if found is None:
            return None
        tree, arrays = found
        if not observation.adopt({(kind, name): seen for kind, name, seen in tree["inputs"]}):
            return None
        self._owed = tree["proof"][0], tree["proof"][1]
        return dict(_decoded(tree["state"], arrays, self._pack.device))

    def after_update(self) -> None:
        loop, now = self._loop, time.monotonic()
        if self._owed and loop.made >= self._owed[0]:
            if self._proof() != self._owed[1]:
                raise CannotResume
            self._owed = None
        if self._unproven and loop.made >= self._unproven[0]:
            self._write(loop.made, *self._unproven[1:])
            self._unproven, self._saved_at = None, time.monotonic()
        elif now - self._saved_at >= self._recipe.checkpoint_seconds and not self._unproven:
            self._take()
        if now - self._noted_at >= _SECONDS_BETWEEN_NOTES:
            self._checkpoint.note_progress(f"update {loop.made:,} of {loop.updates:,}")
            self._noted_at = now

    def _take(self) -> None:
        if not self._saves or (due := self._loop.made + _PROOF_UPDATES) > self._loop.updates:
            return
        arrays: Arrays = {}
        try:
            self._unproven = due, _encoded(self._loop.state_dict(), arrays), arrays
        except (TypeError, RuntimeError, AttributeError) as error:
            self._give_up(error)

    def _write(self, made: int, state: Any, arrays: Arrays) -> None:
        inputs = [[*key, seen] for key, seen in observation.read_so_far().items()]
        tree = {"state": state, "proof": [made, self._proof()], "inputs": inputs}
        try:
            self._checkpoint.write(tree, arrays)
        except TrainlabError as error:
            self._give_up(error)

    def _give_up(self, error: Exception) -> None:
        self._saves = False
        warnings.warn(f"a trial goes on without checkpoints: {error}", RuntimeWarning, stacklevel=2)

    def _proof(self) -> str:
        return of_learner(self._learner) if self._recipe.deterministic else ""


def _encoded(value: Any, arrays: Arrays) -> Any:
    """As JSON can hold it. Tensors are copied into `arrays` as bytes, which any type has."""
    if isinstance(value, Tensor):
        copy = value.detach().to("cpu", copy=True).contiguous()
        arrays[name := str(len(arrays))] = copy.view(-1).view(torch.uint8).numpy()
        return {"tensor": [name, str(value.dtype)[6:], list(value.shape), value.is_cpu]}
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        arrays[name := str(len(arrays))] = value.copy()
        return {"array": name}
    if isinstance(value, Mapping):
        return {"dict": [[_encoded(each, arrays) for each in item] for item in value.items()]}
    if isinstance(value, list | tuple):
        kind = "list" if isinstance(value, list) else "tuple"
        return {kind: [_encoded(each, arrays) for each in value]}
    if isinstance(value, str | int | float | None):
        return value
    raise TypeError(f"its state holds a {type(value).__name__}, which only a pickle could keep")


def _decoded(value: Any, arrays: Arrays, device: torch.device) -> Any:
    def each(values: list[Any]) -> list[Any]:
        return [_decoded(inner, arrays, device) for inner in values]

    match value:
        case {"tensor": [name, dtype, shape, is_cpu]}:
            tensor = torch.empty(shape, dtype=getattr(torch, dtype))
            tensor.view(-1).view(torch.uint8).copy_(torch.from_numpy(arrays[name]))
            return tensor if is_cpu else tensor.to(device)
        case {"array": name}:
            return arrays[name]
        case {"dict": items}:
            return dict(map(each, items))
        case {"list": values}:
            return each(values)
        case {"tuple": values}:
            return tuple(each(values))
    return value
