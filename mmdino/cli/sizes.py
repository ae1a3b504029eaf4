"""Image sizes as they are typed on the command line."""

import re
from argparse import ArgumentTypeError

SIDES = range(32, 8192 + 1)  # backbones shrink an image 32 times


def image_size(text: str) -> tuple[int, int]:
    """An argparse type: `640` or `WIDTHxHEIGHT` -> (width, height)."""
    found = re.fullmatch(r"(\d{1,9})(?:x(\d{1,9}))?", text.strip().lower())
    if found is None:
        raise ArgumentTypeError(f"{text!r} is not a size such as 640, or 1280x720 (WIDTHxHEIGHT)")
    width, height = int(found[1]), int(found[2] or found[1])
    if width not in SIDES or height not in SIDES:
        raise ArgumentTypeError(
            f"each side must be {SIDES[0]} to {SIDES[-1]} pixels, and {width}x{height} is not"
        )
    return width, height
