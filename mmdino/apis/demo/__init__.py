"""A training run that needs no download."""
