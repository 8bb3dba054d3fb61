"""The levels of each axis. A new level is one class, added to its catalog."""
