"""What to train next, as a pure function of the trials so far."""
