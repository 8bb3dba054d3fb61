"""What a model is given, and what it must provide."""

from collections import OrderedDict
from dataclasses import dataclass
from typing import Annotated, ClassVar, TypedDict

from pydantic import Field
from torch import nn

from trainlab.components.activations import Activation
from trainlab.components.catalog import OWN, Catalog, Level
from trainlab.components.norms import Norm
from trainlab.errors import TrainlabError
from trainlab.store.records import TensorSpec
from trainlab.study.values import Whole

Depth = Annotated[Whole, Field(le=10_000)]  # merely counting more layers would take minutes


@dataclass(frozen=True)
class Blueprint:
    inputs: tuple[TensorSpec, ...]
    outputs: int  # classes, or numbers to predict
    per_token: bool  # whether it gives them at each place of a sequence of tokens
    activation: Activation
    norm: Norm

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one example: channels, then any length or height and width."""
        return self.inputs[0].shape

    @property
    def dimensions(self) -> int:
        return len(self.shape) - 1

    @property
    def conv(self) -> type[nn.Conv1d] | type[nn.Conv2d]:
        if self.dimensions not in (1, 2):
            raise TrainlabError(
                "a convolution needs sequences or images, and these examples have the shape "
                f"{list(self.shape)}; give the data set a shape, such as [1, 28, 28]"
            )
        return nn.Conv1d if self.dimensions == 1 else nn.Conv2d

    @property
    def bias_before_norm(self) -> bool:
        return not self.norm.uses_batch()

    def refuse(self, model: str, *settings: str) -> None:
        """Those of the activation and the norm that the model would ignore."""
        for setting in settings:
            if (label := getattr(self, setting).label) != OWN:
                raise TrainlabError(f"the model {model} takes no {setting}, but was given {label}")

    def activate(self, tag: object, channels: int, dimensions: int) -> dict[str, nn.Module]:
        """The norm and then the activation, as named layers."""
        return {
            f"norm{tag}": self.norm.build(channels, dimensions),
            f"activation{tag}": self.activation.build(),
        }


def chain(layers: dict[str, nn.Module]) -> nn.Sequential:
    """Named layers in a row, less those that do nothing: calling them would cost step time."""
    return nn.Sequential(
        OrderedDict(item for item in layers.items() if not isinstance(item[1], nn.Identity))
    )


class Defaults(TypedDict):
    init: str
    activation: str
    norm: str
    optimizer: str
    batch_size: int


class Model(Level):
    # Its step costs more or less as it trains, so it is timed on trained weights too.
    timed_when_trained: ClassVar[bool] = False

    def defaults(self) -> Defaults:
        raise NotImplementedError

    def context_length(self) -> int | None:
        """How many tokens it reads at a time, if it says so."""
        return None

    def check(self, blueprint: Blueprint) -> None:
        """Refuse data of a kind that it is not for."""
        if blueprint.per_token:
            raise TrainlabError(f"the model {self.name} is not for language; use gpt, or your own")
        if len(blueprint.inputs) > 1:
            raise TrainlabError(
                f"the model {self.name} takes one input, and these rows have "
                f"{len(blueprint.inputs)}; use a model of your own"
            )

    def build(self, blueprint: Blueprint) -> nn.Module:
        raise NotImplementedError


MODELS = Catalog[Model]("model")
