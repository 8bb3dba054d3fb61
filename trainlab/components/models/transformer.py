"""Pre-norm transformers: a GPT for language, and an encoder for sequences and images."""

import math
from typing import Annotated, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from trainlab.components.catalog import OWN
from trainlab.components.models.base import MODELS, Blueprint, Defaults, Depth, Model, chain
from trainlab.components.models.recurrent import steps_and_inputs
from trainlab.components.models.residual import Residual
from trainlab.errors import TrainlabError
from trainlab.study.values import Count, Share

_STD = 0.02


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, causal: bool) -> None:
        super().__init__()
        self.inputs = nn.Linear(width, 3 * width, bias=False)
        self._heads, self._causal = heads, causal

    def forward(self, x: Tensor) -> Tensor:
        by_head = self.inputs(x).unflatten(2, (3, self._heads, -1)).permute(2, 0, 3, 1, 4)
        query, key, value = by_head.unbind()
        mixed = scaled_dot_product_attention(query, key, value, is_causal=self._causal)
        return mixed.transpose(1, 2).flatten(2)


class Positions(nn.Module):
    def __init__(self, length: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(_STD * torch.randn(length, width))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.weight[: x.shape[1]]


class Rows(nn.Module):
    """From (example, channel, step, ...) to a token for each step."""

    def forward(self, x: Tensor) -> Tensor:
        return x.transpose(1, 2).flatten(2)


class Mean(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.mean(1)


class Blocks(Model):
    layers: Annotated[Depth, Field(ge=1)] = 4
    heads: Count = 4
    width: Count = 128
    dropout: Share = 0

    @model_validator(mode="after")
    def _heads_divide_the_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"{self.heads} heads do not divide the width {self.width}")
        return self

    def defaults(self) -> Defaults:
        return Defaults(init=OWN, activation="gelu", norm=OWN, optimizer="adamw", batch_size=32)

    def blocks(self, blueprint: Blueprint, length: int, causal: bool) -> dict[str, nn.Module]:
        """From embedded tokens to the last norm."""
        layers = {"positions": Positions(length, self.width), "dropout": self._dropout()}
        for index in range(1, self.layers + 1):
            attention = Attention(self.width, self.heads, causal)
            nn.init.normal_(attention.inputs.weight, std=_STD)
            widen = {"input": self.linear(self.width, 4 * self.width)}
            widen["activation"] = blueprint.activation.build()
            layers[f"attention{index}"] = self._branch(blueprint, {"attention": attention}, 1)
            layers[f"mlp{index}"] = self._branch(blueprint, widen, 4)
        return layers | {"norm": self._norm(blueprint)}

    def linear(self, inputs: int, outputs: int, std: float = _STD) -> nn.Module:
        layer = nn.Linear(inputs, outputs, bias=False)
        nn.init.normal_(layer.weight, std=std)
        return layer

    def _branch(self, blueprint: Blueprint, inner: dict[str, nn.Module], times: int) -> Residual:
        # As in GPT-2, so that the sum of all branches does not grow with the depth.
        output = self.linear(times * self.width, self.width, _STD / math.sqrt(2 * self.layers))
        ends = {"output": output, "dropout": self._dropout()}
        return Residual(chain({"norm": self._norm(blueprint), **inner, **ends}))

    def _dropout(self) -> nn.Module:
        return nn.Dropout(self.dropout) if self.dropout else nn.Identity()

    def _norm(self, blueprint: Blueprint) -> nn.Module:
        if blueprint.norm.label == OWN:
            return nn.LayerNorm(self.width, bias=False)
        norm = blueprint.norm.build(self.width, 0)
        if blueprint.norm.uses_batch() or isinstance(norm, nn.GroupNorm):
            raise TrainlabError(
                f"the norm {blueprint.norm.label} would mix the tokens of {self.name}; use layer, "
                "none or torch.nn:RMSNorm"
            )
        return norm


@MODELS.add("gpt")
class GPT(Blocks):
    """Causal attention and MLPs, with learned positions, tied embeddings and no biases."""

    context: Count = 64

    def context_length(self) -> int:
        return self.context

    def check(self, blueprint: Blueprint) -> None:
        if not blueprint.per_token or len(blueprint.inputs) > 1:
            raise TrainlabError("the model gpt reads one sequence of tokens, for the task language")
        if blueprint.shape[0] > self.context:
            raise TrainlabError(
                f"these sequences have {blueprint.shape[0]} tokens; give gpt a context as long"
            )

    def build(self, blueprint: Blueprint) -> nn.Module:
        tokens = nn.Embedding(blueprint.outputs, self.width)
        blocks = self.blocks(blueprint, self.context, causal=True)
        output = self.linear(self.width, blueprint.outputs)
        tokens.weight = output.weight  # type: ignore[assignment]
        return chain({"tokens": tokens, **blocks, "output": output})


@MODELS.add("transformer")
class Transformer(Blocks):
    """The blocks of gpt without a mask, on a sequence's values or an image's rows; then a mean."""

    def build(self, blueprint: Blueprint) -> nn.Module:
        steps, inputs = steps_and_inputs(blueprint, self.name)
        entry = {"rows": Rows(), "input": nn.Linear(inputs, self.width)}
        ends = {"mean": Mean(), "output": nn.Linear(self.width, blueprint.outputs)}
        return chain(entry | self.blocks(blueprint, steps, causal=False) | ends)
