"""Normalisation layers, for flat features (0 spatial dimensions), sequences (1) and images (2)."""

from typing import ClassVar

from torch import nn

from trainlab.components.catalog import OWN, Catalog, Level, UserLevel
from trainlab.errors import TrainlabError
from trainlab.study.values import Count


class Norm(Level):
    def uses_batch(self) -> bool:
        """Subtracting the batch's mean cancels a bias in front, whose gradient is then rounding
        noise that Adam would blow up into real steps. Models leave such a bias out."""
        return False

    def build(self, channels: int, dimensions: int) -> nn.Module:
        raise NotImplementedError


NORMS = Catalog[Norm]("norm")


@NORMS.add_user_level
class UserNorm(UserLevel, Norm):
    def uses_batch(self) -> bool:
        layer = self.attribute()
        return isinstance(layer, type) and issubclass(layer, nn.modules.batchnorm._BatchNorm)

    def build(self, channels: int, dimensions: int) -> nn.Module:
        return self(channels)


@NORMS.add(OWN)
class OwnNorm(Norm):
    def build(self, channels: int, dimensions: int) -> nn.Module:
        raise TrainlabError("this model has no norm of its own; name one, or none")


@NORMS.add("none")
class NoNorm(Norm):
    """No normalisation."""

    def build(self, channels: int, dimensions: int) -> nn.Module:
        return nn.Identity()


@NORMS.add("batch_plain")
class PlainBatchNorm(Norm):
    """Batch norm with no learned scale and shift."""

    affine: ClassVar[bool] = False

    def uses_batch(self) -> bool:
        return True

    def build(self, channels: int, dimensions: int) -> nn.Module:
        layer = nn.BatchNorm2d if dimensions == 2 else nn.BatchNorm1d
        return layer(channels, affine=self.affine)


@NORMS.add("batch")
class BatchNorm(PlainBatchNorm):
    """Batch norm, evaluated with running statistics. Ioffe and Szegedy (2015)."""

    affine = True


@NORMS.add("group")
class GroupNorm(Norm):
    """Group norm: up to 32 groups of at least 4 channels, or 2 on images. Wu and He (2018)."""

    groups: Count | None = None

    def build(self, channels: int, dimensions: int) -> nn.Module:
        most = min(32, channels // (2 if dimensions == 2 else 4))
        divisors = (groups for groups in range(1, most + 1) if channels % groups == 0)
        groups = self.groups or max(divisors, default=1)
        if channels % groups:
            raise TrainlabError(f"norm group: {groups} groups do not divide {channels} channels")
        _refuse_single_values(channels // groups, dimensions)
        return nn.GroupNorm(groups, channels)


@NORMS.add("layer")
class LayerNorm(Norm):
    """Layer norm, over all of one example's values. Ba et al. (2016)."""

    def build(self, channels: int, dimensions: int) -> nn.Module:
        _refuse_single_values(channels, dimensions)
        return nn.GroupNorm(1, channels) if dimensions else nn.LayerNorm(channels)


def _refuse_single_values(group_size: int, dimensions: int) -> None:
    if group_size == 1 and dimensions == 0:
        raise TrainlabError(
            "a norm over a single value always gives zero; use fewer groups or a wider model"
        )
