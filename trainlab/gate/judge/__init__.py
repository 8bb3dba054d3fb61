"""Judging one run against another, from their stored tables. docs/gate-method.md has the rules."""
