"""Training mode, for all of a network but the parts that its constructor froze."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn


def held_in_eval(network: nn.Module, name: str = "", in_training: bool = False) -> list[str]:
    """The parts that were built in evaluation mode on purpose. A model that was loaded whole is in
    that mode too, so a part counts only if it is frozen, or is one layer of a part that trains."""
    learns = [each.requires_grad for each in network.parameters()]
    children = dict(network.named_children())
    all_in_eval = not any(module.training for module in network.modules())
    if all_in_eval and ((learns and not any(learns)) or (in_training and not children)):
        return [name]
    return [
        held
        for inner, child in children.items()
        for held in held_in_eval(child, f"{name}.{inner}".lstrip("."), network.training)
    ]


@contextmanager
def evaluating(network: nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in network.modules()}
    network.eval()
    yield
    for module, training in modes.items():
        module.training = training
