"""What the learners share that PyTorch drives, a batch at a time."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from trainlab.data.feed import Cursor
from trainlab.data.splits import Batch
from trainlab.engines.base import Pack, Standing, Watched
from trainlab.store.records import Moment, Scores
from trainlab.tasks.scoring import Score, split_scores


class Stepwise:
    """A training batch has the pack's seeds as its first axis. An evaluation batch is shared."""

    updates_at_a_time = 1
    _pack: Pack

    def step(self, batch: Batch) -> Score:
        """Make one update, and score the batch as the models saw it before."""
        raise NotImplementedError

    def evaluate(self, batch: Batch) -> Score:
        """Score a batch, with its outputs. One that is not finite makes the loss NaN."""
        raise NotImplementedError

    def finite(self) -> Tensor:
        """Whether each trial's weights and running statistics are all finite."""
        raise NotImplementedError

    def probe(self, batch: Batch, moment: Moment) -> list[Watched]:
        raise NotImplementedError

    def train(self, cursor: Cursor, sizes: Sequence[int], standing: Standing) -> None:
        totals, healthy, steps_begun = standing
        for size in sizes:
            steps_begun += healthy
            score = self.step(cursor.take(size))
            totals.add(score)
            healthy &= score.loss.abs() < torch.inf  # false for NaN too
            healthy &= self.finite()

    def scores(self, batches: Iterable[Batch]) -> list[Scores]:
        recipe, source = self._pack.cell.recipe, self._pack.cell.source
        feed = recipe.feed(source, self._pack.device)
        scored = ((self.evaluate(Batch(feed.scaled(x), y)), y) for x, y in batches)
        return split_scores(recipe.objective(source), scored)

    def train_again(self) -> None:
        pass

    def watch(self, cursor: Cursor, size: int, moment: Moment) -> list[Watched]:
        return self.probe(cursor.take(size), moment)
