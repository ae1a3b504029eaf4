"""torchvision's photometric distortion, on OpenCV's faster kernels. Images are BGR or grey."""

from typing import Annotated, Any

import cv2
import numpy as np
from mmcv.transforms import BaseTransform

from mmdino.config.options import Bounds, Share, checked
from mmdino.data.decoding import Pixels
from mmdino.errors import InputError
from mmdino.registry import TRANSFORMS

HUES = 180  # to a turn, in OpenCV's 8-bit HSV


def _grey(image: Pixels) -> Pixels:
    return cv2.cvtColor(image, cv2.COLOR_BGR2GRAY) if image.ndim == 3 else image


def scale_brightness(image: Pixels, factor: float) -> Pixels:
    return cv2.convertScaleAbs(image, alpha=factor)


def scale_contrast(image: Pixels, factor: float) -> Pixels:
    return cv2.addWeighted(image, factor, image, 0, (1 - factor) * cv2.mean(_grey(image))[0])


def scale_saturation(image: Pixels, factor: float) -> Pixels:
    grey = cv2.cvtColor(_grey(image), cv2.COLOR_GRAY2BGR)
    return cv2.addWeighted(image, factor, grey, 1 - factor, 0)


def turn_hue(image: Pixels, turns: float) -> Pixels:
    hsv = cv2.cvtColor(image, cv2.COLOR_BGR2HSV)
    turned = (np.arange(256) + round(turns * HUES)) % HUES
    hsv[..., 0] = cv2.LUT(hsv[..., 0], turned.astype(np.uint8))
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2BGR)


@TRANSFORMS.register_module()
class DistortColour(BaseTransform):
    """torchvision's `RandomPhotometricDistort`. mmdet's adds to the brightness, where this scales.

    Args:
        brightness: Its factor is within this much of 1.
        contrast: The same.
        saturation: The same.
        hue: The largest shift, in turns.
        shuffle_channels: Whether to permute the channels. Do not, if colour tells classes apart.
        prob: The chance of each change, apart from the others.
    """

    @checked()
    def __init__(
        self,
        brightness: Share = 0.125,
        contrast: Share = 0.5,
        saturation: Share = 0.5,
        hue: Annotated[float, Bounds(0, 0.5)] = 0.05,
        shuffle_channels: bool = True,
        prob: Share = 0.5,
    ) -> None:
        self.brightness, self.contrast, self.saturation = brightness, contrast, saturation
        self.hue, self.shuffle_channels, self.prob = hue, shuffle_channels, prob

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        image = results["img"]
        if image.dtype != np.uint8 or image.shape[2:] not in ((), (3,)):
            raise InputError(
                f"DistortColour takes 8-bit colour or grey images, and {results.get('img_path')} "
                f"was loaded as {image.dtype} of shape {image.shape}."
            )
        has_colour = image.ndim == 3
        # Each change has its neutral amount and its reach.
        colour = [(scale_saturation, 1, self.saturation), (turn_hue, 0, self.hue)] * has_colour
        contrast = [(scale_contrast, 1, self.contrast)]
        later = contrast + colour if np.random.rand() < 0.5 else colour + contrast
        for change, neutral, reach in [(scale_brightness, 1, self.brightness), *later]:
            if reach and np.random.rand() < self.prob:
                image = change(image, neutral + np.random.uniform(-reach, reach))
        if has_colour and self.shuffle_channels and np.random.rand() < self.prob:
            planes = cv2.split(image)
            image = cv2.merge([planes[channel] for channel in np.random.permutation(3)])
        results["img"] = image
        return results
