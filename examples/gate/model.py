"""The model of a repository that gates itself."""

from torch import nn


def network(in_channels: int, num_classes: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv1d(in_channels, 16, 5, stride=2),
        nn.ReLU(),
        nn.Conv1d(16, 16, 3, stride=2),
        nn.ReLU(),
        nn.Flatten(),
        nn.LazyLinear(num_classes),
    )
