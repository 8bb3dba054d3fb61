"""The loops that people would write instead of using trainlab, each as fast as it fairly goes."""

from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any, NamedTuple, Protocol, cast

import torch
from PIL import Image
from torch import Tensor, nn
from torch.func import functional_call, stack_module_state, vmap
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, Dataset, TensorDataset
from torchvision import transforms

from trainlab.components.optimizers import Optimizer
from trainlab.data.splits import Split
from trainlab.engines.base import Pack
from trainlab.engines.fused.updates import Updates
from trainlab.runtime.seeding import generator

_EVALUATION_BATCH = 1000

_scaled: "dict[object, _Ready]" = {}


class _Ready(NamedTuple):
    train: Split
    validation: Split
    test: Split


class Baseline(Protocol):
    def epoch(self) -> Iterator[None]:
        """Train, and pause after each update."""

    def evaluate(self, split: str) -> Tensor:
        """Loss and accuracy on `validation` or `test`, a row for each model."""


def scaled_data(pack: Pack) -> _Ready:
    """The data as floats on the device, scaled once and for all."""
    feed = pack.cell.recipe.feed(pack.cell.source, pack.device)
    key = pack.cell.source, feed.scaling, feed.dtype, pack.device
    if key not in _scaled:
        parts: Any = feed.splits.train, feed.splits.validation, feed.splits.test
        _scaled[key] = _Ready(*(Split(feed.scaled(x), y) for x, y in parts))
    return _scaled[key]


def first_order(examples: int, seed: int) -> Tensor:
    return torch.randperm(examples, generator=generator(seed, "order", 1))


def _chunks(split: Split) -> Iterator[tuple[Tensor, Tensor]]:
    return zip(split.x.split(_EVALUATION_BATCH), split.y.split(_EVALUATION_BATCH), strict=True)


def _sums(logits: Tensor, y: Tensor) -> Tensor:
    loss = cross_entropy(logits, y, reduction="sum")
    return torch.stack([loss, (logits.argmax(1) == y).sum()])


class PlainLoop:
    """One model, its data in tensors, `torch.optim` as it comes, and no waiting for the device."""

    def __init__(self, pack: Pack) -> None:
        (trial,) = pack.trials
        self._recipe, self._seed, self._device = trial.cell.recipe, trial.seed, pack.device
        self._data = scaled_data(pack)
        self.network = self._recipe.network(trial.cell.source, trial.seed).to(pack.device)
        groups: Any = [{"params": self.network.parameters(), **self._optimizer_options()}]
        self._optimizer = self._recipe.optimizer.build(groups, trial.lr)

    def _optimizer_options(self) -> dict[str, bool]:
        return {}

    def epoch(self) -> Iterator[None]:
        x, y = self._data.train
        total = x.new_zeros(())
        for rows in first_order(len(y), self._seed).to(self._device).split(self._recipe.batch_size):
            total += self._update(x.index_select(0, rows), y.index_select(0, rows))
            yield

    def _update(self, x: Tensor, y: Tensor) -> Tensor:
        self._optimizer.zero_grad()
        loss = cross_entropy(self.network(x), y)
        loss.backward()
        self._optimizer.step()
        return loss.detach()

    @torch.inference_mode()
    def evaluate(self, split: str) -> Tensor:
        self.network.eval()
        rows: Split = getattr(self._data, split)
        sums = torch.stack([_sums(self.network(x), y) for x, y in _chunks(rows)])
        return sums.sum(0, keepdim=True) / len(rows.y)


class TunedLoop(PlainLoop):
    """The plain loop with the fastest form of its optimizer that PyTorch has."""

    def _optimizer_options(self) -> dict[str, bool]:
        return {
            "fused" if has_fused_form(self._recipe.optimizer, self._device) else "foreach": True
        }


@cache
def has_fused_form(optimizer: Optimizer, device: torch.device) -> bool:
    """It is tried out, since each release of PyTorch has more of them on CUDA."""
    weight = torch.zeros(1, device=device, requires_grad=True)
    weight.grad = torch.ones_like(weight)
    groups: Any = [{"params": [weight], "fused": True}]
    try:
        built = optimizer.build(groups, 0.1)
        built.step()
    except RuntimeError:
        return False
    return "fused" in built.defaults


class LoaderLoop(PlainLoop):
    """A tutorial's loop: a DataLoader, torchvision's transforms, and `loss.item()` at each step."""

    def __init__(self, pack: Pack) -> None:
        super().__init__(pack)
        x, y = cast(Split, self._recipe.feed(pack.cell.source, torch.device("cpu")).splits.train)
        self._dataset: Dataset[Any] = (
            _Images(x, y, self._recipe.scaling.label == "symmetric")
            if pack.cell.source.pixels
            else TensorDataset(x.to(self._recipe.torch_dtype), y)
        )

    def epoch(self) -> Iterator[None]:
        order = first_order(len(self._data.train.y), self._seed).tolist()
        total = 0.0
        for x, y in DataLoader(self._dataset, self._recipe.batch_size, sampler=order):
            total += self._update(x.to(self._device), y.to(self._device)).item()
            yield


@lru_cache(maxsize=1)
def _channels_last(images: Tensor) -> Tensor:
    """Kept, since the copy takes longer than a sample of the loop."""
    return images.movedim(1, -1).squeeze(-1).contiguous()


class _Images(Dataset[tuple[Tensor, int]]):
    """What torchvision's own data sets do for each example."""

    def __init__(self, x: Tensor, y: Tensor, symmetric: bool) -> None:
        self._pixels = _channels_last(x).numpy()
        self._labels = y.tolist()
        normalise = [transforms.Normalize(0.5, 0.5)] if symmetric else []
        self._transform = transforms.Compose([transforms.ToTensor(), *normalise])

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self._transform(Image.fromarray(self._pixels[index])), self._labels[index]


class Ensemble:
    """A whole pack under `vmap`. `torch.optim` has no rate for each model, so this borrows the
    fused engine's flat update rules, and differs from it only in the forward and backward pass."""

    def __init__(self, pack: Pack) -> None:
        self._pack, self._data = pack, scaled_data(pack)
        trials = pack.trials
        networks = [t.cell.recipe.network(t.cell.source, t.seed).to(pack.device) for t in trials]
        self._template: nn.Module = networks[0]
        stacked, self._buffers = stack_module_state(networks)

        first, *others = stacked
        self._groups = [[first], others]
        flats = [torch.cat([stacked[n].detach().flatten(1) for n in g], 1) for g in self._groups]
        self.weights = {
            name: block.view_as(stacked[name]).requires_grad_()
            for flat, group in zip(flats, self._groups, strict=True)
            for name, block in zip(
                group, flat.split([stacked[n][0].numel() for n in group], 1), strict=True
            )
        }
        self._gradients = [torch.empty_like(flat) for flat in flats]
        rules: list[Any] = [trial.cell.recipe.optimizer for trial in trials]
        self._updates = Updates(rules, [trial.lr for trial in trials], flats, self._gradients)

    def _logits(self, x: Tensor, shared: bool) -> Tensor:
        def one(weights: dict[str, Tensor], buffers: dict[str, Tensor], x: Tensor) -> Tensor:
            return functional_call(self._template, (weights, buffers), x, tie_weights=False)

        return vmap(one, (0, 0, None if shared else 0))(self.weights, self._buffers, x)

    def epoch(self) -> Iterator[None]:
        (x, y), pack = self._data.train, self._pack
        shared = len(pack.seeds) == 1
        orders = {seed: first_order(len(y), seed) for seed in pack.seeds}
        order = torch.stack([orders[trial.seed] for trial in pack.trials[: 1 if shared else None]])
        batches = order.to(pack.device).split(pack.cell.recipe.batch_size, 1)
        self._updates.start_epoch([1.0] * len(batches))
        total = x.new_zeros(len(pack.trials))
        for rows in batches:
            inputs = x.index_select(0, rows.flatten())
            logits = self._logits(inputs if shared else inputs.unflatten(0, rows.shape), shared)
            losses = _losses(logits, y[rows]).mean(1)
            found = iter(torch.autograd.grad(losses.sum(), list(self.weights.values())))
            for group, flat in zip(self._groups, self._gradients, strict=True):
                torch.cat([next(found).flatten(1) for _ in group], 1, out=flat)
            self._updates.apply()
            total += losses.detach()
            yield

    @torch.no_grad()
    def evaluate(self, split: str) -> Tensor:
        self._template.eval()
        rows: Split = getattr(self._data, split)
        sums = rows.x.new_zeros(len(self._pack.trials), 2)
        for x, y in _chunks(rows):
            logits = self._logits(x, shared=True)
            sums += torch.stack([_losses(logits, y).sum(1), (logits.argmax(2) == y).sum(1)], 1)
        return sums / len(rows.y)


def _losses(logits: Tensor, y: Tensor) -> Tensor:
    # With the classes in the middle the softmax is several times faster.
    return cross_entropy(logits.mT, y.expand(len(logits), -1), reduction="none")
