"""How well the search chooses, on a stored table of many rates and seeds."""
