"""Several MLPs of one shape, as a single network with a leading model axis."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from trainlab.training.components.activations import StackableActivation
from trainlab.training.engines.base import float_state
from trainlab.training.engines.fused import layers
from trainlab.training.engines.fused.buffers import FlatBuffer, padded


class Stack:
    """It takes its layers and their names from `template`, and none of its arithmetic."""

    def __init__(
        self,
        template: nn.Module,
        activation: StackableActivation,
        models: int,
        device: torch.device,
    ) -> None:
        self._shapes = {name: value.shape for name, value in float_state(template).items()}
        first_name, first_weight = next(template.named_parameters())
        shapes = {
            name: (padded(shape[0]), padded(shape[1]) if len(shape) == 2 else 1)
            for name, shape in self._shapes.items()
        }
        shapes[first_name] = padded(len(first_weight)), first_weight.shape[1]  # meets raw inputs
        learned = {name: shapes[name] for name, _ in template.named_parameters()}
        tracked = {name: shape for name, shape in shapes.items() if name not in learned}

        self.models = models
        self.weights = FlatBuffer(learned, models, first_weight.dtype, device)
        self.gradients = FlatBuffer(learned, models, first_weight.dtype, device)
        self.statistics = FlatBuffer(tracked, models, first_weight.dtype, device)

        self._layers: list[layers.Layer] = []
        for name, module in template.named_children():
            if not isinstance(module, nn.Flatten):
                self._layers.append(self._stacked(name, module, activation))

    def _stacked(self, name: str, module: nn.Module, level: StackableActivation) -> layers.Layer:
        weight, bias = self._parameter(f"{name}.weight"), self._parameter(f"{name}.bias")
        match module:
            case nn.Linear() if weight:
                self._width = module.out_features
                return layers.Linear(weight, bias)
            case nn.BatchNorm1d():
                views = self.statistics.views
                running = views[f"{name}.running_mean"], views[f"{name}.running_var"]
                return layers.BatchNorm(module, weight, bias, running)
            case nn.GroupNorm():
                return layers.GroupNorm(module.num_groups, self._width, module.eps, weight, bias)
            case nn.LayerNorm():
                return layers.GroupNorm(1, self._width, module.eps, weight, bias)
            case _ if name.startswith("activation"):
                return layers.Activation(level, self._width)
        raise NotImplementedError(f"the fused engine has no form of {module}")

    def _parameter(self, name: str) -> layers.Parameter | None:
        if name not in self.weights.views:
            return None
        return layers.Parameter(self.weights.views[name], self.gradients.views[name])

    def state(self) -> dict[str, Tensor]:
        """Views of the weights and running statistics, each with the model as its first axis."""
        return {
            name: (self.weights if name in self.weights.views else self.statistics).unpadded(
                name, shape
            )
            for name, shape in self._shapes.items()
        }

    def load(self, states: Sequence[Mapping[str, Tensor]]) -> None:
        for name, view in self.state().items():
            view.copy_(torch.stack([state[name] for state in states]))

    def forward(self, x: Tensor, training: bool) -> Tensor:
        """Logits of the shape (model, class, batch), for a batch that all models share."""
        signal = x.flatten(1).T.expand(self.models, -1, -1)
        for layer in self._layers:
            signal = layer.forward(signal, training)
        return signal[:, : self._width]

    def backward(self, gradient: Tensor) -> None:
        """Fill `gradients`, from the gradient at the logits of the last forward pass."""
        gradient = nn.functional.pad(gradient, (0, 0, 0, padded(self._width) - self._width))
        first, *others = self._layers
        for layer in reversed(others):
            gradient = layer.backward(gradient)
        assert isinstance(first, layers.Linear)
        first.backward_to_parameters(gradient)
