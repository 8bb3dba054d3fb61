"""The luck of the searches, which no number of seeds would show: all of them share one choice."""

import numpy as np
import pandas as pd

from trainlab.search.base import REDRAWS
from trainlab.store.records import StudyRecord


def with_luck(study: StudyRecord, final: pd.DataFrame, score: str = "score") -> pd.DataFrame:
    """Final trials, and for each combination a row for each redraw of its search.

    Those have negative seeds, and as their `score` only what the redraw would add. So they can go
    through the same means and differences within seeds, for `mean_interval` to set them apart.
    """
    if not any(final.get("search_luck", ())):
        return final
    once = final.drop_duplicates("cell")
    luck = np.array([each or (0,) * REDRAWS for each in once.search_luck])
    # Another choice could lose no more than has been learned.
    trivial = {cell.cell: cell.trivial[study.metric.test] for cell in study.cells}
    means = final.groupby("cell", sort=False)[score].mean()
    learned = abs(means - means.index.map(trivial)).to_numpy(float)[:, None]
    redraws = once.iloc[np.arange(len(once)).repeat(REDRAWS)].assign(
        seed=np.tile(-1 - np.arange(REDRAWS), len(once)),
        **{score: luck.clip(-learned, learned).ravel()},
    )
    return pd.concat([final, redraws], ignore_index=True)
