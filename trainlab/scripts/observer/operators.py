"""Following a few updates operator by operator. That can change their last bits and keeps
`torch.compile` out, so it is done only in runs of its own."""

from __future__ import annotations

import math
import multiprocessing
import os
import time
from collections import Counter
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from trainlab.scripts.observer import journal, places
from trainlab.scripts.observer.loop import DATA, Listener, Loop, tensors_in
from trainlab.scripts.observer.values import checksum, numbers


class _Mode(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, follower: _Follower) -> None:
        super().__init__()
        self._follower, self._process = follower, os.getpid()

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        loop, is_plain = self._follower.loop, getattr(func, "namespace", "") == "aten"
        # What workers send is unpacked whenever it comes, in no fixed order.
        unpacks = loop.phase == DATA and multiprocessing.active_children()
        if loop.is_telling or unpacks or os.getpid() != self._process or not is_plain:
            return func(*args, **kwargs or {})
        return self._follower.call(func, args, kwargs or {})


class _Follower(Listener):
    """From the step before its first update to the end of the script."""

    first_update: int | None
    _is_following = False

    def training_starts(self) -> None:
        self._follow_if(self.first_update == 1)

    def step_ends(self) -> None:
        self._follow_if(self.first_update == self.loop.update + 1)

    def _follow_if(self, is_due: bool) -> None:
        if is_due and not self._is_following:
            self._is_following = True
            self.starts()
            _Mode(self).__enter__()

    def starts(self) -> None: ...

    def call(self, operator: Any, given: Any, named: dict[str, Any]) -> Any:
        raise NotImplementedError


class Count(_Follower):
    """The work of each update, which has no noise."""

    def __init__(self, loop: Loop) -> None:
        super().__init__(loop)
        self.first_update = journal.orders().counts_from
        self._counts: Counter[str] = Counter()
        self._since = time.perf_counter()

    def call(self, operator: Any, given: Any, named: dict[str, Any]) -> Any:
        result = operator(*given, **named)
        if not operator.is_view:
            self._counts["operators"] += 1
            self._counts["bytes"] += sum(
                each.numel() * each.element_size() for each in tensors_in([given, named, result])
            )
            if formula := flop_registry.get(operator.overloadpacket):
                self._counts["flops"] += formula(*given, **named, out_val=result)
        return result

    def step_ends(self) -> None:
        if self._is_following:
            journal.write(
                "work",
                update=self.loop.update,
                ms=1000 * (time.perf_counter() - self._since),
                has_workers=bool(multiprocessing.active_children()),
                **self._counts,
            )
            self._counts.clear()
        self._since = time.perf_counter()
        super().step_ends()


class CloseLook(_Follower):
    """Checksums of what each operator read and wrote, and where NaN and infinity come from."""

    def __init__(self, loop: Loop) -> None:
        super().__init__(loop)
        self.first_update = journal.orders().looks_from
        self._origins: dict[int, dict[str, Any] | None] = {}  # by storage; None if it is meant
        self._backward_line = ""

    def starts(self) -> None:
        torch.set_anomaly_enabled(True, False)  # so that each node of autograd keeps its stack

    def call(self, operator: Any, given: Any, named: dict[str, Any]) -> Any:
        inputs = list(tensors_in([given, named]))
        read, spoilt = list(map(checksum, inputs)), list(filter(_is_spoilt, inputs))
        result = operator(*given, **named)
        outputs = list(tensors_in(result)) or list(tensors_in(_changed_by(operator, given)))
        name, node = operator.overloadpacket.__name__, torch._C._current_autograd_node()
        own = places.line()
        in_a_hook = node and own != self._backward_line
        about = {
            "name": name,
            "line": own if in_a_hook else places.line_of_node(node) or own,
            "module": self._module(),
            "node": node.name() if node else "",
            "update": self.loop.current_update,
        }
        is_blank = "empty" in name
        draws = torch.Tag.nondeterministic_seeded in operator.tags
        wrote = list(map(checksum, outputs))
        journal.write("operator", read=read, wrote=wrote, blank=is_blank, draws=draws, **about)

        is_meant = is_blank or any(map(_is_special, [*given, *named.values()]))
        origins = [self._origins.get(_storage(each), {**about, "given": True}) for each in spoilt]
        origin = next(filter(None, origins), None)
        for each in filter(_is_spoilt, outputs):
            passes_on = bool(spoilt) and not numbers(each).isnan().any()
            self._origins[_storage(each)] = origin or (None if is_meant or passes_on else about)
        return result

    def backward_starts(self, loss: Tensor) -> None:
        self._backward_line = places.line()
        if self._is_following and _is_spoilt(loss):
            journal.write("origin", of=self._origins.get(_storage(loss)))

    def _module(self) -> str:
        if not (modules := self.loop.modules):
            return ""
        names = {module: name for name, module in modules[0].named_modules()}
        kind, name = type(modules[-1]).__name__, names.get(modules[-1])
        return f"{name} ({kind})" if name else kind


def _changed_by(operator: Any, given: Any) -> list[Any]:
    pairs = zip(operator._schema.arguments, given, strict=False)
    return [value for kind, value in pairs if kind.alias_info and kind.alias_info.is_write]


def _is_spoilt(tensor: Tensor) -> bool:
    return tensor.is_floating_point() and not numbers(tensor).isfinite().all()


def _is_special(argument: object) -> bool:
    """Such as the minus infinity that a mask is filled with."""
    return isinstance(argument, float) and math.isinf(argument)


def _storage(tensor: Tensor) -> int:
    return numbers(tensor).untyped_storage().data_ptr()
