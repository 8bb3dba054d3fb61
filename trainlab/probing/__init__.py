"""`trainlab probe`."""
