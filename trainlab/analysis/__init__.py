"""Stored results as tables, and their statistics. None of it needs PyTorch."""
