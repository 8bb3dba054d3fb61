"""How often the gate is wrong, measured with real runs and real faults: `make gate-rates`."""
