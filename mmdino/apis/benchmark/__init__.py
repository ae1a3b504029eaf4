"""Compare any mmdet models on the same made-up batches."""
