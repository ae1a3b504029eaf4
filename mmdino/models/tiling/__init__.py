"""Detection in a large image, tile by tile."""
