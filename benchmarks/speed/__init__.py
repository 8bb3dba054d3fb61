"""`make speed`: the fused engine against other ways to do its work. See docs/speed.md."""
