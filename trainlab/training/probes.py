"""Per-layer statistics of activations and gradients, for the `layers` table."""

from functools import partial

import torch
from torch import Tensor, nn

from trainlab.records import LayerRecord, Moment
from trainlab.training.components.inits import weight_layers
from trainlab.training.data.feed import Batch
from trainlab.training.seeding import seeded


def probe(
    network: nn.Module, batch: Batch, temperature: float, moment: Moment
) -> list[LayerRecord]:
    """Run one training pass. It moves running statistics, so give it a network to spare."""
    layers = weight_layers(network)
    signals: dict[str, tuple[Tensor, ...]] = {}

    def watch(name: str, _: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
        if name not in signals:  # an ODE's layers run many times; the first is at t = 0
            signals[name] = (*_mean_and_std(inputs[0]), *_mean_and_std(output))

    hooks = [layer.register_forward_hook(partial(watch, name)) for name, layer in layers.items()]
    try:
        with seeded("probe", device=batch.x.device):
            loss = nn.functional.cross_entropy(network.train()(batch.x) / temperature, batch.y)
            gradients = torch.autograd.grad(loss, [layer.weight for layer in layers.values()])
    finally:
        for hook in hooks:
            hook.remove()

    records = []
    for index, (name, gradient) in enumerate(zip(layers, gradients, strict=True), start=1):
        numbers = *signals[name], gradient.double().abs().mean(), _mean_and_std(gradient)[1]
        input_mean, input_std, output_mean, output_std, flow, spread = torch.stack(numbers).tolist()
        records.append(
            LayerRecord(
                moment=moment,
                layer=index,
                name=name,
                input_mean=input_mean,
                input_std=input_std,
                output_mean=output_mean,
                output_std=output_std,
                gradient_mean_abs=flow,
                gradient_std=spread,
            )
        )
    return records


def _mean_and_std(values: Tensor) -> tuple[Tensor, Tensor]:
    values = values.detach().double()  # exploding layers have squares beyond float32
    return values.mean(), values.std(correction=0)
