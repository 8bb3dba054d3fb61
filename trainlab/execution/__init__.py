"""From studies to stored trials: planning, the runner, workers, Dask and shards."""
