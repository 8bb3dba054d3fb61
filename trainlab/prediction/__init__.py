"""`trainlab predict`."""
