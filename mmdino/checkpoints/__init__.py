"""Fetch checkpoints, and read them safely."""
