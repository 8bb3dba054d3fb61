"""Intervals. Combinations share their random draws, so the unit of replication is the seed."""

import numpy as np
import pandas as pd

CONFIDENCE = 0.95


def mean_interval(by_seed: pd.DataFrame) -> pd.DataFrame:
    """Each row's `mean`, and Student's interval from `low` to `high`. Columns are seeds.

    Missing values are left out, and fewer than two values give no interval.
    """
    from scipy.special import stdtrit  # slow to import, and `--help` has no need of it

    values = by_seed.astype(float)
    count, mean = values.count(axis=1), values.mean(axis=1)
    quantile = stdtrit((count - 1).clip(lower=1), (1 + CONFIDENCE) / 2)
    margin = quantile * values.std(axis=1, ddof=1) / np.sqrt(count)
    return pd.DataFrame({"mean": mean, "low": mean - margin, "high": mean + margin})
