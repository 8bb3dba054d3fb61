"""Data sets: fetching them, splitting them, and feeding them to an engine."""
