"""Read checkpoints safely, and convert those of other code bases."""
