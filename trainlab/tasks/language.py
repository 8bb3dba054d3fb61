"""The next token, at each place of a sequence."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from trainlab.errors import TrainlabError
from trainlab.tasks.base import TASKS
from trainlab.tasks.logits import OfLogits

PADDING = -100  # a target that counts for nothing, as in PyTorch's losses

_MOST_TOKENS = 10_000_000


@TASKS.add("language")
class Language(OfLogits):
    """The next token at each place, from logits."""

    metrics = ("accuracy", "loss", "perplexity")
    trivial = "the unigram distribution"
    model = "gpt"
    per_token = True

    @classmethod
    def read(cls, y: NDArray[Any], where: str) -> NDArray[Any]:
        are_ids = y.ndim == 2 and y.dtype.kind in "iu"
        if not (are_ids and (((y >= 0) & (y < _MOST_TOKENS)) | (y == PADDING)).all()):
            raise TrainlabError(
                f"{where}: for the task language, a row's target is the next token's id at each "
                f"place, or {PADDING} for none. A file of text is the data set `text`"
            )
        return y.astype(np.int64)

    @classmethod
    def default_metric(cls, y: NDArray[Any] | None) -> str:
        return "loss"

    def rows(self, output: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        return output.flatten(0, 1), y.flatten()

    def natural(self, output: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        counts = y != PADDING
        return output[counts], y[counts]

    def count(self, y: Tensor) -> Tensor:
        return (y != PADDING).sum()

    def predictions(self, output: Tensor, classes: tuple[str, ...]) -> NDArray[Any]:
        """The token after the last. An id is its own name."""
        tokens = output[:, -1].argmax(1).numpy()
        return np.array(classes)[tokens] if classes else tokens


def tokens_in(x: NDArray[Any], y: NDArray[Any], where: str) -> int:
    """The size of the vocabulary that these rows need."""
    if x.shape != y.shape or (x != x.round()).any() or x.min() < 0:
        raise TrainlabError(f"{where}: x must hold token ids, in the shape of y")
    if ((x == y) | (y == PADDING)).all() and (y[:, 1:] != x[:, :-1])[y[:, 1:] != PADDING].any():
        raise TrainlabError(
            f"{where}: the targets are the inputs themselves. trainlab does not shift them: give "
            "tokens[:-1] as the input, and tokens[1:] as the target"
        )
    return int(max(x.max(), y.max())) + 1
