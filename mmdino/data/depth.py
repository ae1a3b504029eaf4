"""Bring deep images, of 16 bits or of floats, to the 8 bits that models take."""

import numpy as np

from mmdino.data.decoding import Pixels, channels

Range = tuple[float, float]  # the values that become black and white

UPPER_BITS = (0.0, 65536.0)  # what mmcv's loader keeps of a 16-bit image
USUAL_TOPS = (1, 1 << 8, 1 << 10, 1 << 12, 1 << 14, 1 << 16)
LEAST_FILL = 1 / 8  # of a usual range; narrower data, as of a thermal camera, is stretched
OUTLIERS = 1e-4  # the share of the values at each end that may be dead or hot pixels


def extremes(pixels: Pixels) -> Range:
    """The least and the greatest colour value, less outliers."""
    values = (pixels[..., :3] if channels(pixels) > 3 else pixels).ravel()
    values = values[np.isfinite(values)] if values.dtype.kind == "f" else values
    if not values.size:
        return 0.0, 0.0
    skipped = int(values.size * OUTLIERS)
    ends = [skipped, values.size - 1 - skipped]
    low, high = np.partition(values, ends)[ends].tolist()
    # On an even background, the few other pixels are the objects.
    return (float(low), float(high)) if low < high else (float(values.min()), float(values.max()))


def range_for(low: float, high: float) -> Range:
    """The range of the sensor that gave these extremes, such as 0 to 4096, or else their own."""
    top = next((top for top in USUAL_TOPS if high <= top), None)
    if top and low >= 0 and (high - low >= top * LEAST_FILL or low == high):
        return 0.0, float(top)
    return low, high if high > low else low + max(1.0, abs(low))


def to_bytes(pixels: Pixels, pixel_range: Range) -> Pixels:
    """256 equal steps, so that 0 to 4096 drops the lowest 4 bits. NaN is black."""
    low, high = pixel_range
    steps = np.subtract(pixels, low, dtype=np.result_type(pixels, np.float32))
    with np.errstate(over="ignore"):
        steps *= 256 / (high - low)
    return np.fmin(np.fmax(steps, 0, out=steps), 255, out=steps).astype(np.uint8)


def misfits(values: Range, pixel_range: Range) -> bool:
    """Whether an image with these extremes would lose most of what it shows."""
    (low, high), (black, white) = values, pixel_range
    kept = min(high, white) - max(low, black)
    return high > low and (kept < (high - low) / 2 or kept <= (white - black) / 16)


def describe(pixel_range: Range) -> str:
    return "{:g} to {:g}".format(*pixel_range)
