"""Text, with a token for each character."""

import hashlib
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor
from torch.nn.functional import pad

from trainlab.data.datasets import DATASETS, Dataset
from trainlab.data.download import Archive, ensure
from trainlab.data.own import FileData
from trainlab.data.splits import Cut, Data, Split, Splits
from trainlab.data.tables.reading import read_text
from trainlab.errors import TrainlabError
from trainlab.store.records import Legend, TensorSpec
from trainlab.study.values import Positive
from trainlab.tasks import Task
from trainlab.tasks.language import PADDING, Language

_CONTEXT = 64  # for a model that names none
_TEST_SHARE = 0.1


def normal(text: str) -> str:
    """Alike whichever system saved it."""
    return unicodedata.normalize("NFC", text.replace("\r\n", "\n").replace("\r", "\n"))


def _code_points(text: str) -> NDArray[np.uint32]:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)


def token_ids(text: str, vocabulary: Sequence[str]) -> list[int]:
    if unseen := set(text).difference(vocabulary):
        raise TrainlabError(f"the character {min(unseen)!r} is not in the training text")
    return list(map(vocabulary.index, text))


class Text(Data):
    """Its splits are stretches, in the order training, validation and test: windows that overlap
    would leak."""

    task = Language

    def __init__(self, text: str, test_share: float, where: str) -> None:
        characters, tokens = np.unique(_code_points(text), return_inverse=True)
        self.legend = Legend(classes=tuple(map(chr, characters)))
        self.outputs, self._tokens = len(characters), torch.from_numpy(tokens.astype(np.int64))
        self._test_start, self._where = int(len(tokens) * (1 - test_share)), where

    @cached_property
    def checksum(self) -> str:
        about = f"{self._test_start} {self.legend.classes}".encode()
        return hashlib.sha256(about + self._tokens.numpy().tobytes()).hexdigest()[:16]

    def inputs(self, cut: Cut) -> tuple[TensorSpec, ...]:
        return (TensorSpec(shape=(cut.context or _CONTEXT,), dtype="int64"),)

    def train_size(self, cut: Cut) -> int:
        return len(self._stretches(cut)[0]) // (cut.context or _CONTEXT) - 1

    def splits(self, cut: Cut, device: torch.device) -> Splits:
        context = cut.context or _CONTEXT
        train, *others = (tokens.to(device) for tokens in self._stretches(cut))
        every_window = Split(train[:-1].unfold(0, context, 1), train[1:].unfold(0, context, 1))
        validation, test = (_end_to_end(tokens, context) for tokens in others)
        return Splits(every_window, validation, test, stride=context)

    def targets(self, cut: Cut) -> list[Iterable[Tensor]]:
        return [
            tokens[None, 1:].split(2**12, 1) if len(tokens) else ()
            for tokens in self._stretches(cut)
        ]

    def _stretches(self, cut: Cut) -> list[Tensor]:
        context, end = cut.context or _CONTEXT, self._test_start
        parts = self._tokens.tensor_split([end - round(end * cut.validation), end])
        fewest = 3 * context, 2 * bool(cut.validation), 2
        if any(len(part) < least for part, least in zip(parts, fewest, strict=True)):
            raise TrainlabError(
                f"{self._where} has {len(self._tokens):,} characters, too few for three splits "
                f"and a context of {context}"
            )
        return list(parts)


def _end_to_end(tokens: Tensor, context: int) -> Split:
    """The last window is padded, so that every context is scored on the same tokens."""
    x, y = tokens[:-1], tokens[1:]
    ragged = -len(y) % context
    x, y = pad(x, (0, ragged)), pad(y, (0, ragged), value=PADDING)
    return Split(x.view(-1, context), y.view(-1, context))


@DATASETS.add("text")
class TextFile(FileData):
    """A file of text. Its last tenth is the test split."""

    default_scaling = "none"
    only_task = Language
    test_share: Annotated[Positive, Field(lt=1)] = _TEST_SHARE
    encoding: str = "utf-8"

    def load(self, root: Path, task: type[Task] | None = None, survey: Any = None) -> Text:
        path = self.located(self.path)
        return Text(normal(read_text(path, self.encoding)), self.test_share, str(path))


@DATASETS.add("shakespeare")
class Shakespeare(Dataset):
    """Tiny Shakespeare (Karpathy): 1,115,394 characters of 65 kinds."""

    default_scaling = "none"
    only_task = Language
    archive: ClassVar[Archive] = Archive(
        urls=[
            "https://raw.githubusercontent.com/karpathy/char-rnn/master/data/tinyshakespeare/"
            "input.txt"
        ],
        md5="6fb458f1232090904fb40fe944165e91",
        members={"input.txt": "6fb458f1232090904fb40fe944165e91"},
    )

    def load(self, root: Path, task: type[Task] | None = None, survey: Any = None) -> Text:
        ensure(self.archive, root / self.name)
        return Text(read_text(root / self.name / "input.txt", "utf-8"), _TEST_SHARE, self.name)
