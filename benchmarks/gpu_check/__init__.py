"""`make gpu-check`: everything that needs a card, most valuable first. See docs/cuda.md."""
