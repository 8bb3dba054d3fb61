"""Calling a network on one input or several, and finding its output in what it returns."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor, nn

from trainlab.errors import TrainlabError
from trainlab.store.records import Precision, TensorSpec

Inputs = Any  # a tensor, or a tuple or a dictionary of them

_FAR = 1e4
_AUTOCAST = {"bfloat16": torch.bfloat16, "float16": torch.float16}


def output_of(network: Callable[..., Any], x: Inputs, outputs: int) -> Tensor:
    """Its last axis has the `outputs`."""
    output = raw_output(network, x, outputs)
    if outputs == 2 and has_one_value(output):
        # The softmax of 0 and z is the sigmoid of z, so this is the binary cross-entropy.
        return nn.functional.pad(output.reshape(-1, 1), (1, 0))
    return output.reshape(-1, 1) if outputs == 1 and output.ndim < 2 else output


def has_one_value(output: Tensor) -> bool:
    """For each example."""
    return output.shape[1:] in ((), (1,))


def raw_output(network: Callable[..., Any], x: Inputs, outputs: int) -> Tensor:
    if isinstance(x, Tensor):
        given = network(x)
    else:
        given = network(**x) if isinstance(x, Mapping) else network(*x)
    return given if isinstance(given, Tensor) else _picked(given, outputs)


def autocast(precision: Precision, device: torch.device) -> AbstractContextManager[object]:
    dtype = _AUTOCAST.get(precision)
    return torch.autocast(device.type, dtype) if dtype else nullcontext()


def forward(
    network: Callable[..., Any], x: Inputs, outputs: int, precision: Precision, device: torch.device
) -> Tensor:
    if precision not in _AUTOCAST:
        return output_of(network, x, outputs)
    with autocast(precision, device):
        return output_of(network, x, outputs).float()


def _picked(given: Any, outputs: int) -> Tensor:
    named = given.get("logits") if isinstance(given, Mapping) else getattr(given, "logits", None)
    if isinstance(named, Tensor):
        return named
    tensors = (
        [each for each in given if isinstance(each, Tensor)]
        if isinstance(given, tuple | list)
        else []
    )
    fitting = [each for each in tensors if each.ndim and each.shape[1:][-1:] in ((outputs,), ())]
    # For two classes, one logit is an output too, unless it comes after a pair of them.
    singles = takewhile(lambda each: each.shape[1:] != (2,), tensors) if outputs == 2 else ()
    fitting = [each for each in fitting if each.ndim > 1 or outputs == 1]
    fitting += [each for each in singles if each.ndim and has_one_value(each)]
    if len(fitting) == 1:
        return fitting[0]
    if not fitting and tensors:
        return tensors[0]  # whose shape is then refused, or is that of a larger vocabulary
    what = (
        f"{len(fitting)} tensors that could be" if fitting else f"a {type(given).__name__} without"
    )
    raise TrainlabError(
        f"the model returns {what} its output; return one tensor, or an object with `logits`"
    )


def as_inputs(tensors: Sequence[Tensor], specs: Sequence[TensorSpec]) -> Inputs:
    if len(specs) == 1:
        return tensors[0]
    keywords = [spec.keyword for spec in specs]
    return dict(zip(keywords, tensors, strict=True)) if keywords[0] else tuple(tensors)


def made_up(
    specs: Sequence[TensorSpec], floats: Callable[..., Tensor], device: torch.device, count: int
) -> Inputs:
    """Integers are a 1 and then zeros: any table has such rows, and not all of them are padding."""

    def integers(spec: TensorSpec) -> Tensor:
        first = torch.eye(1, math.prod(spec.shape), dtype=getattr(torch, spec.dtype))
        return first.repeat(count, 1).view(count, *spec.shape)

    tensors = [floats(count, *s.shape) if s.dtype == "float" else integers(s) for s in specs]
    return as_inputs([each.to(device) for each in tensors], specs)


@torch.no_grad()
def ends_in_a_bias(network: nn.Module, x: Inputs, outputs: int) -> bool:
    """Whether a parameter is added to its outputs last, so that they have no bound."""
    output_of(network.eval(), x, outputs)  # which gives lazy layers their size

    def moved(bias: Tensor, by: float) -> Tensor:
        before = bias.clone()
        bias += by
        output = output_of(network, x, outputs).clone()
        bias.copy_(before)
        return output

    biases = [each for each in network.parameters() if each.numel() in (1, outputs)]
    return any(
        (moved(bias, _FAR) > _FAR / 2).any() and (moved(bias, -_FAR) < -_FAR / 2).any()
        for bias in reversed(biases)
    )
