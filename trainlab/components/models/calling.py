"""Calling a network on one input or several, and finding its output in what it returns."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from trainlab.errors import TrainlabError
from trainlab.store.records import TensorSpec

Inputs = Any  # a tensor, or a tuple or a dictionary of them


def output_of(network: Callable[..., Any], x: Inputs, outputs: int) -> Tensor:
    """Its last axis has the `outputs`."""
    if isinstance(x, Tensor):
        given = network(x)
    else:
        given = network(**x) if isinstance(x, Mapping) else network(*x)
    output = given if isinstance(given, Tensor) else _picked(given, outputs)
    return output[:, None] if outputs == 1 and output.ndim == 1 else output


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
    fitting = [each for each in fitting if each.ndim > 1 or outputs == 1]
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
    """Integers are zero, which every table has a row for."""
    tensors = [
        floats(count, *spec.shape)
        if spec.dtype == "float"
        else torch.zeros(count, *spec.shape, dtype=getattr(torch, spec.dtype))
        for spec in specs
    ]
    return as_inputs([each.to(device) for each in tensors], specs)
