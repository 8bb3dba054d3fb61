"""Results folders: their records, and reading and writing them."""
