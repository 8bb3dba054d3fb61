"""Running a spare copy of the user's model on real rows, to refuse what would mislead."""

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from trainlab.components.models.calling import autocast, has_one_value, raw_output
from trainlab.components.models.modes import held_in_eval
from trainlab.data.notes import first_of
from trainlab.data.source import Source
from trainlab.engines.recipe import Recipe
from trainlab.errors import TrainlabError
from trainlab.runtime.seeding import seeded
from trainlab.runtime.switches import eagerly

_ROWS, _MOST_NAMED = 8, 5
_REARRANGING = ("View", "Reshape", "Squeeze", "Unsqueeze", "Clone", "ToCopy", "Select", "Slice")


def tried(recipe: Recipe, source: Source, spare: nn.Module, device: torch.device) -> list[str]:
    """What its user should know of how it will train."""
    notes, label, task = [], recipe.model.label, source.task
    if held := held_in_eval(spare):
        notes.append(
            f"Stays in evaluation mode, as it was built: {', '.join(first_of(held, _MOST_NAMED))}"
        )
    x, y = tree_map(lambda each: each[:_ROWS], recipe.first_batch(source, 0, device))
    wanted = [*y.shape[: 1 + task.per_token], task.outputs]
    spare.to(device)
    with seeded("tryout", device=device), eagerly(), autocast(recipe.precision, device):
        outputs = [raw_output(spare.train(mode), x, task.outputs) for mode in (True, False)]
    for output in outputs:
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
        if not task.numeric and (last := _squashing(output)):
            raise TrainlabError(
                f"{label} ends in a {last}, and the loss and the metrics need logits. Leave the "
                f"{last} out; `trainlab predict --probabilities` gives probabilities"
            )
    if is_binary:
        notes.append(f"Its one logit is that of the second class, '{source.legend.classes[1]}'")
    return notes


def check_types(recipe: Recipe, network: nn.Module) -> None:
    types = {each.dtype for each in network.parameters() if each.is_floating_point()}
    if types == {torch.float64} and recipe.dtype == "float32":
        raise TrainlabError(f'{recipe.model.label} has float64 weights; set dtype = "float64"')


def _squashing(output: Tensor) -> str | None:
    """The function that has made probabilities of it, if one has."""
    node = output.grad_fn
    while node and node.name().startswith(_REARRANGING):
        node = node.next_functions[0][0]
    if node and node.name().startswith("Sigmoid"):
        return "sigmoid"
    values = output.detach().float()
    tolerance = 4 * max(1e-6, torch.finfo(output.dtype).eps)
    add_up = not has_one_value(output) and ((values.sum(-1) - 1).abs() < tolerance).all()
    is_softmax = node and node.name().startswith("Softmax")
    return "softmax" if is_softmax or (add_up and (values >= 0).all()) else None
