"""`trainlab rank`: optimizers against each other, over a suite of workloads."""
