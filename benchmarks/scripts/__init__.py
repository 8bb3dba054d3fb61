"""How well `check` and `regress` do on scripts. The scripts and faults are trainlab's own."""
