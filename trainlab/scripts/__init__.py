"""Checking, recording and gating a training script that trainlab did not write."""
