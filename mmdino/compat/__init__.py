"""Gaps in the frozen mmcv and mmengine releases, one to a file."""
