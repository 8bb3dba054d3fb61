"""Attaching a `Loop` to PyTorch. The script's own tensors and random streams are only read."""

from __future__ import annotations

import sys
import traceback
import warnings
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import torch
from torch import Tensor, nn
from torch._compile import _disable_dynamo
from torch.nn.modules import module as modules
from torch.optim import optimizer as optimizers
from torch.utils.data import dataloader

from trainlab.scripts.observer.loop import BACKWARD, DATA, FORWARD, OPTIMIZER, Loop, tensors_in

_STEP = optimizers.Optimizer.profile_hook_step(print).__code__


def replace(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """With a function that is first given the original. `torch.compile` sees only the original."""

    def install(function: Callable[..., Any]) -> None:
        original = getattr(owner, name)

        @wraps(original)
        def replacement(*given: Any, **named: Any) -> Any:
            if torch.compiler.is_compiling():
                return original(*given, **named)
            return function(original, *given, **named)

        vars(replacement)["__prepare_scriptable__"] = lambda: original  # for TorchScript
        setattr(owner, name, replacement)

    return install


def attach(loop: Loop) -> None:
    _attach_to_loaders(loop)
    _attach_to_backward(loop)
    _attach_to_optimizers(loop)


def _attach_to_loaders(loop: Loop) -> None:
    @replace(dataloader.DataLoader, "__iter__")
    def start(original: Any, loader: Any) -> Any:
        if not loop.is_watching or loop.phase == DATA:
            return original(loader)
        loop.move_on()
        return loop.during(DATA, original, loader)

    @replace(dataloader._BaseDataLoaderIter, "__next__")
    def fetch(original: Any, iterator: Any) -> Any:
        if not loop.is_watching or loop.phase == DATA:
            return original(iterator)
        loop.move_on()
        batch = loop.during(DATA, original, iterator)
        loop.tell("fetched", iterator, batch)
        return batch


def _attach_to_backward(loop: Loop) -> None:
    unscaled: list[tuple[Tensor, Tensor]] = []

    @replace(torch.autograd, "backward")
    @_disable_dynamo
    def backward(original: Any, tensors: Any, *given: Any, **named: Any) -> None:
        loss = next(tensors_in(tensors), None)
        if not loop.is_watching or loop.phase == BACKWARD or loss is None:
            return original(tensors, *given, **named)
        loop.backward_starts(next((own for scaled, own in unscaled if scaled is loss), loss))
        unscaled.clear()
        return loop.during(BACKWARD, original, tensors, *given, **named)

    @replace(torch.amp.GradScaler, "scale")
    def scale(original: Any, scaler: Any, outputs: Any) -> Any:
        scaled = original(scaler, outputs)
        unscaled[:] = zip(tensors_in(scaled), tensors_in(outputs), strict=False)
        return scaled

    @replace(torch.amp.GradScaler, "update")
    def update(original: Any, *given: Any, **named: Any) -> None:
        original(*given, **named)
        if loop.is_watching:
            loop.scale_is_updated()


def _attach_to_optimizers(loop: Loop) -> None:
    stepping: list[Any] = []  # an optimizer can wrap another

    @replace(optimizers.Optimizer, "__init__")
    def make(original: Any, optimizer: Any, *given: Any, **named: Any) -> None:
        original(optimizer, *given, **named)
        loop.optimizer_made(optimizer)

    def evaluate(optimizer: Any, closure: Callable[[], Any]) -> Any:
        loss = loop.during(FORWARD, closure)
        loop.tell("step_starts", optimizer)
        return loss

    @_disable_dynamo
    def before(optimizer: Any, given: tuple[Any, ...], named: dict[str, Any]) -> Any:
        if not loop.is_watching or (stepping and _steps_in_progress() > 1):
            return None
        if stepping:  # that one raised, and so no hook followed it
            del stepping[:], loop.phases[1:]
        loop.step_is_called(optimizer)
        stepping.append(optimizer)
        if callable(closure := named.get("closure")):
            named = {**named, "closure": partial(evaluate, optimizer, closure)}
        elif len(given) > 1 and callable(given[1]):
            given = given[0], partial(evaluate, optimizer, given[1]), *given[2:]
        else:
            loop.tell("step_starts", optimizer)
        loop.enter(OPTIMIZER)
        return given, named

    @_disable_dynamo
    def after(optimizer: Any, *_: Any) -> None:
        if loop.is_watching and optimizer in stepping:
            stepping.clear()
            loop.leave()
            loop.step_ends()

    optimizers.register_optimizer_step_pre_hook(before)
    optimizers.register_optimizer_step_post_hook(after)


def _steps_in_progress() -> int:
    codes = (frame.f_code for frame, _ in traceback.walk_stack(sys._getframe()))
    return sum(code is _STEP for code in codes)


def attach_to_modules(loop: Loop) -> None:
    def before(module: nn.Module, inputs: Any) -> None:
        if torch.compiler.is_compiling() or not loop.is_watching:
            return
        loop.modules.append(module)
        is_outermost = len(loop.modules) == 1 and loop.phase == FORWARD
        if is_outermost and next(module.parameters(), None) is not None:
            loop.move_on()
            loop.tell("network_starts", module, inputs)

    def after(module: nn.Module, *_: Any) -> None:
        if not torch.compiler.is_compiling() and loop.is_watching and loop.modules[-1:] == [module]:
            loop.modules.pop()

    warnings.filterwarnings("ignore", "Using `torch.compile.module.` when there are global hooks")
    modules.register_module_forward_pre_hook(before)
    modules.register_module_forward_hook(after, always_call=True)
