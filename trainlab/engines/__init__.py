"""Two ways to train a pack of trials, and the one loop that drives either."""
