"""A work folder and the one run that owns it."""
