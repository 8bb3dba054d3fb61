"""The figures. seaborn drops NaN in silence, so each caption says what became of failures."""
