"""Writes two made-up tables, as a German spreadsheet would save them. Use your own instead."""

import numpy as np
import pandas as pd

draws = np.random.default_rng(0)
kinds = draws.choice(3, size=1000, p=[0.6, 0.3, 0.1])
trees = pd.DataFrame(
    {
        "height": draws.normal(20 + 6 * kinds, 3).round(1),
        "leaf length": draws.normal(np.array([10, 5, 12])[kinds], 1.5).round(1),
        "soil": draws.choice(["clay", "sand"], size=len(kinds)),
        "Species": np.array(["oak", "pine", "maple"])[kinds],
    }
)
trees[:900].to_csv("trees.csv", sep=";", decimal=",")
trees[900:].drop(columns="Species").to_csv("new.csv", sep=";", decimal=",")
