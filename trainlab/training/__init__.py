"""Everything that needs PyTorch. It meets `analysis` only in the stored tables."""
