"""The built-in models. Importing a model's module adds it to the catalog."""

from trainlab.components.models import (
    cnn,
    mlp,
    mnist1d,
    odenet,
    recurrent,
    resnet,
    transformer,
    user,
)
from trainlab.components.models.base import MODELS, Blueprint, Model

__all__ = [
    "MODELS",
    "Blueprint",
    "Model",
    "cnn",
    "mlp",
    "mnist1d",
    "odenet",
    "recurrent",
    "resnet",
    "transformer",
    "user",
]
