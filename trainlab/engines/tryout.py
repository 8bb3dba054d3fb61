"""Running a spare copy of the user's model on real rows, to refuse what would mislead."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from trainlab.components.models.base import Model
from trainlab.components.models.calling import autocast, has_one_value, raw_output
from trainlab.components.models.modes import held_in_eval
from trainlab.components.models.user import UserModel
from trainlab.data.source import Source
from trainlab.engines.recipe import Recipe
from trainlab.errors import FAULTS, TrainlabError
from trainlab.runtime.seeding import generator, seeded
from trainlab.runtime.switches import eagerly
from trainlab.wording import first_of

_ROWS = 8
_SHAKES = 24


def tried(recipe: Recipe, source: Source, spare: nn.Module, device: torch.device) -> list[str]:
    """What its user should know of how it will train."""
    notes, label, task = [], recipe.model.label, source.task
    if held := held_in_eval(spare):
        notes.append(f"Stays in evaluation mode, as it was built: {', '.join(first_of(held))}")
    x, y = tree_map(lambda each: each[:_ROWS], recipe.first_batch(source, 0, device))
    wanted = [*y.shape[: 1 + task.per_token], task.outputs]
    spare.to(device)

    def output_in(training: bool) -> Tensor:
        with seeded("tryout", device=device), eagerly(), autocast(recipe.precision, device):
            return raw_output(spare.train(training), x, task.outputs).detach()

    with _refusing_the_originals(recipe.model):
        outputs = {mode: output_in(mode) for mode in (True, False)}
    for mode, output in outputs.items():
        single = has_one_value(output) and output.numel() == len(y) and not task.per_token
        is_binary = single and task.outputs == 2 and not task.numeric
        found = [len(y), 1] if single else list(output.shape)
        # A vocabulary may have tokens that the data lack.
        larger = task.per_token and found[:-1] == wanted[:-1] and found[-1] > wanted[-1]
        if not (found == wanted or larger or is_binary):
            raise TrainlabError(
                f"{label} must give a logit for each class, or a number for each target: "
                f"{wanted} for {len(y)} examples. It gives {list(output.shape)}"
            )
        if not task.numeric and (last := _squashing(spare, partial(output_in, mode), single)):
            raise TrainlabError(
                f"{label} ends in a {last}, or something like it, and the loss and the metrics "
                "need logits. Leave it out; `trainlab predict --probabilities` gives probabilities"
            )
    if is_binary:
        notes.append(f"Its one logit is that of the second class, '{source.legend.classes[1]}'")
    return notes


def check_types(recipe: Recipe, network: nn.Module) -> None:
    types = {each.dtype for each in network.parameters() if each.is_floating_point()}
    if types == {torch.float64} and recipe.dtype == "float32":
        raise TrainlabError(f'{recipe.model.label} has float64 weights; set dtype = "float64"')


def _squashing(spare: nn.Module, output: Callable[[], Tensor], single: bool) -> str | None:
    """A logit leaves the range from 0 to 1 once the weights are shaken, and a single one also
    changes its sign. This spoils `spare`."""
    first = output().float()
    low, high, finite, stream = math.inf, -math.inf, 0, generator("shaking")
    for shake in range(_SHAKES):
        with suppress(*FAULTS):  # it may not run on any weights
            if (found := output().float() if shake else first).isfinite().all():
                low, high = min(low, found.min().item()), max(high, found.max().item())
                finite += 1
        if low < 0 < high if single else low < 0 or high > 1.01:
            return None
        for weight in (each.detach() for each in spare.parameters() if each.is_floating_point()):
            noise = torch.randn(weight.shape, generator=stream) * 0.1 * (shake + 1)
            weight.neg_().add_(noise.to(weight))
    if low == high or finite < _SHAKES / 2:  # too little to go by
        return None
    return "softmax" if not single and ((first.sum(-1) - 1).abs() < 0.02).all() else "sigmoid"


@contextmanager
def _refusing_the_originals(model: Model) -> Iterator[None]:
    def refuse(*_: object) -> None:
        raise TrainlabError(
            f"{model.label} calls a module that was made only once, and not through its attribute, "
            "so trials would share it. Make it in each call, or use copy.deepcopy of it"
        )

    with ExitStack() as hooks:
        for module in model.originals() if isinstance(model, UserModel) else ():
            if not isinstance(module, torch.jit.ScriptModule):  # which takes no hook
                hooks.enter_context(module.register_forward_pre_hook(refuse))
        yield
