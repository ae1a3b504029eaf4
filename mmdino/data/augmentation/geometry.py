"""Transforms that move an image's boxes. Ignored boxes, such as crowds, move with the others."""

from collections.abc import Sequence
from typing import Any

import cv2
import mmcv
import numpy as np
from mmcv.transforms import BaseTransform
from mmdet.datasets.transforms import Resize
from mmdet.evaluation import bbox_overlaps
from mmdet.structures.bbox import autocast_box_type, cat_boxes
from numpy.typing import NDArray

from mmdino.config.options import Amount, Count, Share, checked
from mmdino.registry import TRANSFORMS

Results = dict[str, Any]
PER_BOX = "gt_bboxes", "gt_bboxes_labels", "gt_ignore_flags"
TRIES = 40  # crops drawn for one threshold
MOST_ASPECT = 2  # of a crop
LONGEST_TILE = 4  # times a tile's `side`, or a few thin images would make a huge canvas


def _keep_boxes(results: Results, kept: NDArray[np.bool_]) -> None:
    results.update({key: results[key][kept] for key in PER_BOX})


def _set_image(results: Results, image: NDArray[Any]) -> None:
    results.update(img=image, img_shape=image.shape[:2])
    results["gt_bboxes"].clip_(image.shape[:2])


def _has_centre(crops: NDArray[Any], boxes: NDArray[Any]) -> NDArray[np.bool_]:
    """(crops, 4) and (boxes, 4) corners -> (crops, boxes)."""
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    return np.all((crops[:, None, :2] < centres) & (centres < crops[:, None, 2:]), 2)


@TRANSFORMS.register_module()
class IoUCrop(BaseTransform):
    """torchvision's `RandomIoUCrop`, which keeps the boxes whose centres are inside the crop.

    The crop's best box must reach an IoU with it, where mmdet's `MinIoURandomCrop` tests the worst.
    An image with no boxes but ignored ones stays whole.

    Args:
        prob: The share of images that it tries to crop.
        min_ious: It draws one of these, or else no crop, until a crop reaches the one drawn.
        min_side: The least share of each side that a crop has.
    """

    @checked()
    def __init__(
        self,
        prob: Share = 0.8,
        min_ious: Sequence[Share] = (0, 0.1, 0.3, 0.5, 0.7, 0.9),
        min_side: Share = 0.3,
    ) -> None:
        self.prob, self.min_ious, self.min_side = prob, min_ious, min_side

    def _draw(self, size: NDArray[Any], boxes: NDArray[Any]) -> NDArray[Any] | None:
        """The corners of a crop, in an image of this (width, height)."""
        while (choice := np.random.randint(len(self.min_ious) + 1)) < len(self.min_ious):
            sides = (size * np.random.uniform(self.min_side, 1, (TRIES, 2))).astype(int)
            starts = ((size - sides) * np.random.rand(TRIES, 2)).astype(int)
            crops = np.hstack([starts, starts + sides])
            best = np.where(_has_centre(crops, boxes), bbox_overlaps(crops, boxes), -1).max(1)
            fits = (best >= self.min_ious[choice]) & (sides.max(1) <= MOST_ASPECT * sides.min(1))
            if fits.any():
                return crops[fits.argmax()]
        return None

    @autocast_box_type()
    def transform(self, results: Results) -> Results:
        image, boxes = results["img"], results["gt_bboxes"].numpy()
        counted = boxes[results["gt_ignore_flags"] == 0]
        if not len(counted) or np.random.rand() >= self.prob:
            return results
        if (crop := self._draw(np.array(image.shape[1::-1]), counted)) is not None:
            left, top, right, bottom = crop.tolist()
            _keep_boxes(results, _has_centre(crop[None], boxes)[0])
            results["gt_bboxes"].translate_((-left, -top))
            _set_image(results, image[top:bottom, left:right])
        return results


@TRANSFORMS.register_module()
class Mosaic(BaseTransform):
    """DEIM's mosaic: four images on a black 2x2 grid, which is then turned, scaled and shifted.

    The other three come from those that this process has seen, so no further file is read.

    Args:
        side: The shorter side of each image on the grid.
        degrees: The largest turn.
        zoom: The scale is within this much of 1.
        shift: The largest shift, as a share of the grid's side.
        remembered: How many images it keeps to draw from.
    """

    @checked()
    def __init__(
        self,
        side: Count = 320,
        degrees: Amount = 10,
        zoom: Share = 0.5,
        shift: Share = 0.1,
        remembered: Count = 50,
    ) -> None:
        self.side, self.degrees, self.zoom, self.shift = side, degrees, zoom, shift
        self.remembered = remembered
        self.tiles: list[Results] = []

    def _tile(self, results: Results) -> Results:
        size = np.array(results["img"].shape[1::-1])
        factor = self.side * min(1 / size.min(), LONGEST_TILE / size.max())
        new = np.maximum(size * factor, 1).round().astype(int)
        boxes = results["gt_bboxes"].clone()
        boxes.rescale_((new / size).tolist())
        image = mmcv.imresize(results["img"], tuple(new.tolist()), backend="pillow")
        return {key: results[key] for key in PER_BOX} | {"img": image, "gt_bboxes": boxes}

    def _with_others(self, tile: Results) -> list[Results]:
        known = self.tiles or [tile]
        others = [known[index] for index in np.random.choice(len(known), 3, len(known) < 3)]
        if len(self.tiles) == self.remembered:
            del self.tiles[np.random.randint(self.remembered)]
        self.tiles.append(tile)
        return [tile, *others]

    def _warp(self, width: int, height: int) -> NDArray[Any]:
        """The (3, 3) matrix that moves a point of the grid."""
        angle, zoom, right, down = np.random.uniform(-1, 1, 4)
        centre = width / 2, height / 2
        matrix = cv2.getRotationMatrix2D(centre, angle * self.degrees, 1 + zoom * self.zoom)
        matrix[:, 2] += self.shift * right * width, self.shift * down * height
        return np.vstack([matrix, (0, 0, 1)])

    @autocast_box_type()
    def transform(self, results: Results) -> Results:
        tiles = self._with_others(self._tile(results))
        height, width, *channels = np.max([tile["img"].shape for tile in tiles], 0).tolist()
        grid, placed = np.zeros((2 * height, 2 * width, *channels), np.uint8), []
        for index, tile in enumerate(tiles):
            top, left, image = index // 2 * height, index % 2 * width, tile["img"]
            grid[top : top + image.shape[0], left : left + image.shape[1]] = image
            placed.append(tile["gt_bboxes"].clone())
            placed[-1].translate_((left, top))
        boxes = results["gt_bboxes"] = cat_boxes(placed)
        results.update({key: np.concatenate([tile[key] for tile in tiles]) for key in PER_BOX[1:]})

        matrix = self._warp(2 * width, 2 * height)
        boxes.project_(matrix.astype(np.float32))
        # Boxes count from a pixel's corner, and OpenCV from its centre.
        matrix[:2, 2] += matrix[:2, :2].sum(1) / 2 - 0.5
        _set_image(results, cv2.warpAffine(grid, matrix[:2], grid.shape[1::-1]))
        _keep_boxes(results, ((boxes.widths >= 1) & (boxes.heights >= 1)).numpy())
        return results


@TRANSFORMS.register_module()
class LimitSize(Resize):
    """Shrinks an image that does not fit `scale`, so that augmenting a large photo stays cheap.

    Args:
        scale: The bounds on its longer and its shorter side, in either order.
    """

    @checked()
    def __init__(self, scale: Sequence[Count]) -> None:
        super().__init__(scale=tuple(scale), keep_ratio=True, interpolation="area")

    def transform(self, results: Results) -> Results:
        sides = sorted(results["img"].shape[:2])
        factor = min(most / side for side, most in zip(sides, sorted(self.scale), strict=True))
        # A very thin image would shrink to no pixels at all.
        return super().transform(results) if factor < 1 <= factor * sides[0] else results
