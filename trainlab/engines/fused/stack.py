"""Several MLPs of one shape, as a single network with a leading model axis."""

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

import torch
from torch import Tensor, nn

from trainlab.components.activations import Activation
from trainlab.engines import layer_statistics
from trainlab.engines.base import kept_state
from trainlab.engines.fused import layers, norms
from trainlab.engines.fused.buffers import FlatBuffer, Shapes, padded, unpadded
from trainlab.engines.fused.entry import Entry


class Stack:
    """It takes its layers and their names from `template`, and none of its arithmetic."""

    def __init__(
        self,
        template: nn.Module,
        activation: Activation,
        lanes: Tensor,
        mixes_seeds: bool,
    ) -> None:
        """`lanes` lies on the device, and gives each model's place among a batch's seeds."""
        self._shapes = {name: value.shape for name, value in kept_state(template).items()}
        self._lanes, self._activation = lanes, activation.build()
        (first, weight), *others = template.named_parameters()
        shapes = {
            name: (padded(shape[0]), padded(shape[1]) if len(shape) == 2 else 1)
            for name, shape in self._shapes.items()
        }
        del shapes[first]
        # The first weights get a buffer of their own, in which all models' are one matrix.
        learned: list[Shapes] = [
            {first: (padded(len(weight)), padded(weight.shape[1], 2))},
            {name: shapes.pop(name) for name, _ in others},
        ]

        def buffer(of: Shapes) -> FlatBuffer:
            return FlatBuffer(of, len(lanes), weight.dtype, lanes.device)

        self.weights, self.gradients = list(map(buffer, learned)), list(map(buffer, learned))
        self.statistics = buffer(shapes)
        held = [*self.weights, self.statistics]
        self._values = ChainMap(*(each.views for each in held))
        self._gradients = ChainMap(*(each.views for each in self.gradients))
        flats = [each.flat for each in held if each.views]
        self._halved_means = [(f, f.new_full(f.shape[1:], 0.5 / f.shape[1])) for f in flats]

        _, (self._entry_name, _), *modules = template.named_children()  # after the Flatten
        self._width = len(weight)
        self._entry = Entry(*self._parameters(self._entry_name), lanes if mixes_seeds else None)
        self._layers = {name: self._stacked(name, module, activation) for name, module in modules}
        self._forwards = [layer.forward for layer in self._layers.values()]
        self._backwards = [layer.backward for layer in reversed(self._layers.values())]
        self._running = list(self._running_statistics(template))

    def _stacked(self, name: str, module: nn.Module, level: Activation) -> layers.Layer:
        weight, bias = self.parameter(f"{name}.weight"), self.parameter(f"{name}.bias")
        match module:
            case nn.Linear() if weight:
                self._width = module.out_features
                return layers.Linear(weight, bias)
            case nn.BatchNorm1d():
                running = self._values[f"{name}.running_mean"], self._values[f"{name}.running_var"]
                return norms.BatchNorm(module.eps, weight, bias, running)
            case nn.GroupNorm() if weight and bias:
                return norms.GroupNorm(module.num_groups, self._width, module.eps, weight, bias)
            case nn.LayerNorm() if weight and bias:
                return norms.GroupNorm(1, self._width, module.eps, weight, bias)
            case _ if name.startswith("activation"):
                return layers.Activation(level, self._width)
        raise NotImplementedError(f"the fused engine has no form of {module}")

    def _running_statistics(self, template: nn.Module) -> Iterator[norms.RunningStatistics]:
        stacked = [layer for layer in self._layers.values() if isinstance(layer, norms.BatchNorm)]
        momenta = [m.momentum or 0 for m in template.children() if isinstance(m, nn.BatchNorm1d)]
        alike = [list(group) for _, group in groupby(stacked, key=lambda norm: norm.features)]
        start = 0
        for group in alike:
            end = start + 2 * len(group) * group[0].features
            yield norms.RunningStatistics(group, self.statistics.flat[:, start:end], momenta[0])
            start = end

    def parameter(self, name: str) -> layers.Parameter | None:
        if name not in self._gradients:
            return None
        return layers.Parameter(self._values[name], self._gradients[name])

    def _parameters(self, linear: str) -> tuple[layers.Parameter, layers.Parameter | None]:
        weight = self.parameter(f"{linear}.weight")
        assert weight
        return weight, self.parameter(f"{linear}.bias")

    def state(self) -> dict[str, Tensor]:
        """Views of the weights and running statistics, each with the model as its first axis."""
        return {name: unpadded(self._values[name], shape) for name, shape in self._shapes.items()}

    def gradient(self, name: str) -> Tensor:
        return unpadded(self._gradients[name], self._shapes[name])

    def load(self, states: Sequence[Mapping[str, Tensor]]) -> None:
        for name, view in self.state().items():
            view.copy_(torch.stack([state[name] for state in states]))

    def finite(self) -> Tensor:
        """Half a mean cannot overflow, and passes on any NaN or infinity in a single pass."""
        first, *others = self._halved_means
        total = torch.mv(*first)
        for factors in others:
            total.addmv_(*factors, beta=0.5)
        return total.abs_() < torch.inf

    def forward(self, x: Tensor, training: bool) -> Tensor:
        """Logits of the shape (model, class, batch), from inputs (seed, batch, ...)."""
        signal = self._entry.forward(_rows(x))
        for forward in self._forwards:
            signal = forward(signal, training)
        return signal[:, : self._width].contiguous()

    def backward(self, gradient: Tensor) -> None:
        """Fill `gradients`, from the gradient at the logits of the last training pass."""
        gradient = nn.functional.pad(gradient, (0, 0, 0, padded(self._width) - self._width))
        for backward in self._backwards:
            gradient = backward(gradient)
        self._entry.backward(gradient)

    def track_statistics(self, examples: int) -> None:
        """Move the running statistics towards those of the last training pass."""
        for running in self._running:
            running.update(examples)

    def watch(self, x: Tensor) -> dict[str, layer_statistics.Statistics]:
        """Those of each linear layer and of the activation after it, in a training pass."""

        def real(values: Tensor, axis: int = 0) -> Tensor:
            return values[:, : self._shapes[f"{latest}.weight"][axis]]

        signal, latest = self._entry.forward(_rows(x)), self._entry_name
        by_seed = [layer_statistics.of_input(batch) for batch in x.split(1)]
        inputs = {key: torch.cat([s[key] for s in by_seed])[self._lanes] for key in by_seed[0]}
        seen = {latest: inputs | layer_statistics.of_output(real(signal))}
        for name, layer in self._layers.items():
            if isinstance(layer, layers.Activation):
                flat, bounded = layer_statistics.flatness(self._activation, signal)
                seen[latest] |= layer_statistics.of_units(real(flat), bounded)
            before, signal = signal, layer.forward(signal, training=True)
            if isinstance(layer, layers.Linear):
                latest = name
                seen[name] = layer_statistics.of_input(
                    real(before, 1)
                ) | layer_statistics.of_output(real(signal))
        return seen


def _rows(x: Tensor) -> Tensor:
    """Examples as rows of an even length, with which the first weights fill their buffer."""
    rows = x.flatten(2)
    return nn.functional.pad(rows, (0, 1)) if rows.shape[2] % 2 else rows
