"""Measuring for the gate. Each side runs in processes of its own, and may be other code."""
