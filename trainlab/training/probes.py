"""Per-layer statistics of activations and gradients, for the `layers` table."""

from collections.abc import Callable, Mapping
from functools import partial

import torch
from torch import Tensor, nn

from trainlab.records import LayerRecord, Moment
from trainlab.training.components.inits import weight_layers
from trainlab.training.device import row_sums
from trainlab.training.seeding import seeded

_ORDER = (
    *("input_mean", "input_std", "output_mean", "output_std"),
    *("gradient_mean_abs", "gradient_std"),
)


def probe(network: nn.Module, loss: Callable[[], Tensor], moment: Moment) -> list[LayerRecord]:
    """Watch the pass that `loss` makes. That moves running statistics, so use a spare network."""
    layers = weight_layers(network)
    signals: dict[str, list[Tensor]] = {}

    def watch(name: str, _: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
        if name not in signals:  # an ODE's layers run many times; the first is at t = 0
            signals[name] = of_signal(inputs[0][None]) + of_signal(output[None])

    hooks = [layer.register_forward_hook(partial(watch, name)) for name, layer in layers.items()]
    try:
        weights = [layer.weight for layer in layers.values()]
        with seeded("probe", device=weights[0].device):
            gradients = torch.autograd.grad(loss(), weights)
    finally:
        for hook in hooks:
            hook.remove()

    statistics = {
        name: signals[name] + of_gradient(gradient[None])
        for name, gradient in zip(layers, gradients, strict=True)
    }
    return layer_records(statistics, moment)[0]


def of_signal(values: Tensor) -> list[Tensor]:
    """The mean and the standard deviation. Here and below, the first axis is the model."""
    rows = _rows(values)
    mean = _means(rows)
    return [mean, _means((rows - mean[:, None]).square_()).sqrt_()]


def of_gradient(gradient: Tensor) -> list[Tensor]:
    return [_means(_rows(gradient).abs()), of_signal(gradient)[1]]


def layer_records(
    statistics: Mapping[str, list[Tensor]], moment: Moment
) -> list[list[LayerRecord]]:
    """Each model's records, from each layer's statistics in the order of `_ORDER`."""
    by_model = torch.stack([torch.stack(numbers, 1) for numbers in statistics.values()], 1)
    return [
        [
            LayerRecord(
                moment=moment, layer=index, name=name, **dict(zip(_ORDER, row, strict=True))
            )
            for index, (name, row) in enumerate(zip(statistics, rows, strict=True), start=1)
        ]
        for rows in by_model.tolist()
    ]


def _rows(values: Tensor) -> Tensor:
    return values.detach().flatten(1).double()  # exploding layers have squares beyond float32


def _means(rows: Tensor) -> Tensor:
    return row_sums(rows) / rows.shape[1]
