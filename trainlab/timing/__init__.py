"""Timing one combination at a time, as pytest-benchmark cases."""
