"""Whether new tensors would be a tracer's stand-ins, which torch has no public way to ask."""

from torch._guards import detect_fake_mode
from torch._subclasses import FakeTensor

__all__ = ["FakeTensor", "are_tensors_fake"]


def are_tensors_fake() -> bool:
    return detect_fake_mode() is not None
