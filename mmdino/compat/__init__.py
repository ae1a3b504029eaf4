"""Gaps in mmcv and mmengine, and private names of theirs and of torch: one to a file."""
