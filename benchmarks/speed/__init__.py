"""`make speed`: trainlab against other ways to do its work. See docs/speed.md."""
