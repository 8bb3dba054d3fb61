"""The built-in models. Importing a model's module adds it to the catalog."""

from trainlab.training.models import cnn, mlp, mnist1d, odenet, recurrent, resnet, user
from trainlab.training.models.base import MODELS, Blueprint, Model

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
    "user",
]
