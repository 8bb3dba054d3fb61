"""What happens to a batch on its way to the model: augmentation, then scaling."""

from typing import ClassVar, Protocol

import torch
from torch import Tensor

from trainlab.components.catalog import Catalog, Level
from trainlab.study.values import Count


class Learned(Protocol):
    """What a scaling may know of the training rows."""

    @property
    def channel_statistics(self) -> tuple[Tensor, Tensor]: ...


class Scaling(Level):
    needs_pixels: ClassVar[bool] = False

    def apply(self, x: Tensor, learned: Learned) -> Tensor:
        raise NotImplementedError

    def scaled(self, x: Tensor, learned: Learned, dtype: torch.dtype) -> Tensor:
        """A copy, so that a model that works in place cannot spoil the data set."""
        # Rounded only afterwards: float32 cannot hold a small spread around a large mean.
        exact = x.to(torch.promote_types(x.dtype, dtype), copy=True)
        return self.apply(exact, learned).to(dtype)


SCALINGS = Catalog[Scaling]("scaling")


@SCALINGS.add("none")
class Raw(Scaling):
    """The values as stored; pixels run from 0 to 255."""

    def apply(self, x: Tensor, learned: Learned) -> Tensor:
        return x


@SCALINGS.add("unit")
class Unit(Scaling):
    """Pixels in [0, 1]."""

    needs_pixels = True

    def apply(self, x: Tensor, learned: Learned) -> Tensor:
        return x / 255


@SCALINGS.add("symmetric")
class Symmetric(Scaling):
    """Pixels in [−1, 1]."""

    needs_pixels = True

    def apply(self, x: Tensor, learned: Learned) -> Tensor:
        return (x / 127.5).sub_(1)


@SCALINGS.add("standard")
class Standard(Scaling):
    """Each channel, or each column of a table, to mean 0 and variance 1 over the training rows."""

    def apply(self, x: Tensor, learned: Learned) -> Tensor:
        mean, std = learned.channel_statistics
        return (x - mean.to(x.dtype)).div_(std.to(x.dtype))


class Augment(Level):
    def draw(self, examples: int, dimensions: int, generator: torch.Generator) -> Tensor:
        """An epoch's random choices, a row for each example, whatever the batch size."""
        return torch.empty(examples, 0)

    def apply(self, x: Tensor, draws: Tensor) -> Tensor:
        return x


AUGMENTS = Catalog[Augment]("augment")


@AUGMENTS.add("none")
class NoAugment(Augment):
    """No augmentation."""


@AUGMENTS.add("crop")
class Crop(Augment):
    """Pad each side with zeros, then cut a window of the first size at random."""

    padding: Count = 4

    def draw(self, examples: int, dimensions: int, generator: torch.Generator) -> Tensor:
        return torch.randint(2 * self.padding + 1, (examples, dimensions), generator=generator)

    def apply(self, x: Tensor, draws: Tensor) -> Tensor:
        window = torch.nn.functional.pad(x, [self.padding] * 2 * (x.ndim - 2))
        rows = torch.arange(len(x), device=x.device)
        for axis, offsets in enumerate(draws.T, start=2):
            # The chosen window's axis comes last, so once all are cut they are in order again.
            window = window.unfold(2, x.shape[axis], 1)[rows, :, offsets]
        return window.contiguous()


@AUGMENTS.add("flip")
class Flip(Augment):
    """Mirror half of the examples from left to right."""

    def draw(self, examples: int, dimensions: int, generator: torch.Generator) -> Tensor:
        return torch.randint(2, (examples, 1), generator=generator)

    def apply(self, x: Tensor, draws: Tensor) -> Tensor:
        return x.where(draws.view(-1, *[1] * (x.ndim - 1)) == 0, x.flip(-1))
