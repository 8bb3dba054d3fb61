"""Everything that reads stored results. None of it needs PyTorch."""
