"""`trainlab verify`."""
