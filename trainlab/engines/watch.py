"""Watching one pass through any network: each layer, and the activation that follows it."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize
from torch.overrides import TorchFunctionMode

from trainlab.components.weights import weight_layers
from trainlab.errors import FAULTS, reason
from trainlab.runtime.seeding import seeded
from trainlab.runtime.switches import eagerly

Kinds = tuple[type[nn.Module], ...]
Function = Callable[[Tensor], Tensor]

# As functions of torch and torch.nn.functional, and as methods. PyTorch's modules call these.
_ACTIVATIONS = {
    *("relu", "relu6", "leaky_relu", "elu", "selu", "celu", "gelu", "silu", "mish", "softplus"),
    *("tanh", "sigmoid", "hardtanh", "hardsigmoid", "hardswish", "softsign"),
}


class Watch(TorchFunctionMode):
    """`at_layer` gets a layer's input and output, and `at_activation` the first activation after
    it, with its input. If one of them raises, that layer is `missed`, and the others are not."""

    def __init__(
        self,
        network: nn.Module,
        activations: Kinds,
        at_layer: Callable[[str, Tensor, Tensor], None],
        at_activation: Callable[[str, Function, Tensor], None],
    ) -> None:
        super().__init__()
        self._network, self._activations = network, activations
        self._at_layer, self._at_activation = at_layer, at_activation
        self._seen: set[str] = set()
        self._latest: str | None = None
        self.missed: dict[str, str] = {}

    def gradients(self, loss: Callable[[], Tensor]) -> dict[str, Tensor]:
        """Make the pass. They are of the layers that were watched, and are not added to `grad`."""
        layers, device = weight_layers(self._network), next(self._network.parameters()).device
        with seeded("probe", device=device), eagerly(), parametrize.cached():
            with self._hooks(), self:
                value = loss()
            weights = {name: layer.weight for name, layer in layers.items()}
            wanted = {name: weight for name, weight in weights.items() if weight.requires_grad}
            found = (
                torch.autograd.grad(value, [*wanted.values()], allow_unused=True) if wanted else ()
            )
        gradients = dict(zip(wanted, found, strict=True))
        for name in (name for name in weights if name not in self.missed):
            obstacles = {
                "it is frozen": name not in wanted,
                "it does not reach the loss": gradients.get(name) is None,
                "its weight is used without calling it": name not in self._seen,
            }
            if why := next(filter(obstacles.get, obstacles), None):
                self.missed[name] = why
        return {name: each for name, each in gradients.items() if name not in self.missed}

    def _hooks(self) -> ExitStack:
        hooks, scripted = ExitStack(), tuple[str, ...]()
        layers = weight_layers(self._network)
        for name, module in self._network.named_modules():
            if isinstance(module, torch.jit.ScriptModule):
                if not name.startswith(scripted):
                    self.missed[name] = "it is scripted"
                    scripted += (f"{name}." * bool(name),)
                continue
            if name in layers:
                after = partial(self._after_layer, name)
                hooks.enter_context(module.register_forward_hook(after, with_kwargs=True))
            if not name:  # a loss may call an activation too
                hooks.enter_context(module.register_forward_hook(self._after_network))
            if type(module) in self._activations:
                hooks.enter_context(module.register_forward_pre_hook(self._before_module))
        return hooks

    def _after_layer(self, name: str, _: nn.Module, args: Any, kwargs: Any, output: Any) -> None:
        self._latest = None
        if isinstance(output, Tensor) and output.is_complex():
            self.missed[name] = "it is complex"
        elif name not in self._seen:  # an ODE's layers run many times, first at t = 0
            self._seen.add(name)
            x: Any = next(iter([*args, *kwargs.values()]), None)
            self._safely(name, lambda: self._at_layer(name, x.detach(), output.detach()))
            self._latest = None if name in self.missed else name

    def _after_network(self, *_: object) -> None:
        self._latest = None

    def _before_module(self, module: nn.Module, args: Any) -> None:
        self._before_activation(module.forward, args)  # which passes its hooks by

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "__name__", "").rstrip("_") in _ACTIVATIONS:
            self._before_activation(lambda x: func(x, *args[1:], **kwargs), args)
        return func(*args, **kwargs)

    def _before_activation(self, activation: Function, args: Any) -> None:
        name, self._latest = self._latest, None
        if name is not None and args:
            self._safely(name, lambda: self._at_activation(name, activation, args[0].detach()))

    def _safely(self, name: str, look: Callable[[], None]) -> None:
        try:
            look()
        except FAULTS as error:
            self.missed[name] = reason(error)
