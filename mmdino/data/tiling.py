"""Pipeline steps for images that are too large to be resized whole."""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from mmcv.transforms import BaseTransform, Compose, LoadAnnotations
from mmdet.structures.bbox import autocast_box_type
from numpy.typing import NDArray

from mmdino.config.options import Bounds, Share, checked, path_of, wrong
from mmdino.errors import InputError
from mmdino.models.tiling.grid import Sides, Tiles, windows_of
from mmdino.models.tiling.merging import LARGE
from mmdino.registry import TRANSFORMS

OVERLAP = 0.25
OURS_ONLY = "Only mmdino's models detect by tiles"
Side = Annotated[int, Bounds(32)]


def sides_in(size: int | Sequence[int], step: object) -> Sides:
    sides = (size, size) if isinstance(size, int) else size
    if len(sides) != 2:
        raise wrong(path_of(step), "size", size, "a side, or (width, height)")
    return sides[0], sides[1]


@TRANSFORMS.register_module()
class Tiled(BaseTransform):
    """Has mmdino's models detect in overlapping tiles. It follows the loader in a test pipeline.

    Args:
        size: A tile's side, or its (width, height), in the image's own pixels.
        transforms: The rest of the pipeline, which the whole image and each tile go through.
        overlap: The least share of a side that neighbouring tiles have in common.
        whole: Whether objects larger than half a tile are also looked for in the whole image.
    """

    @checked()
    def __init__(
        self,
        size: Side | Sequence[Side],
        transforms: Sequence[Any],
        overlap: Annotated[float, Bounds(0.05, 0.5)] = OVERLAP,
        whole: bool = True,
    ) -> None:
        self.size, self.overlap, self.whole = sides_in(size, self), overlap, whole
        self.steps = Compose(list(transforms)).transforms

    def _prepare(self, pixels: NDArray[Any]) -> dict[str, Any]:
        shape = pixels.shape[:2]
        results = {"img": pixels, "img_shape": shape, "ori_shape": shape, "img_path": None}
        steps = [step for step in self.steps if not isinstance(step, LoadAnnotations)]
        return Compose(steps)(results | {"img_id": 0, "height": shape[0], "width": shape[1]})

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        image, name = results["img"], results.get("img_path") or "The image"
        windows = windows_of(image.shape[1::-1], self.size, self.overlap, name)
        packed = Compose(self.steps)(results)
        if "data_samples" not in packed:
            raise InputError("Tiled's transforms must end in PackDetInputs.")
        if windows.size > 4:
            tiles = Tiles(image, windows, self._prepare, self.whole)
            packed["data_samples"].set_metainfo({"tiles": tiles})
        return packed


@TRANSFORMS.register_module()
class RandomTile(BaseTransform):
    """Cuts a tile to train on. It follows LoadAnnotations.

    Args:
        size: A tile's side, or its (width, height), in the image's own pixels.
        on_object: The share of tiles that are placed to hold a box's centre. The rest lie anywhere.
        least_visible: A box is dropped if less of its area is in the tile, and it covers less than
            that share of the tile.
        whole: The share of draws that give the whole image, with only the boxes that `Tiled` looks
            for in it.
    """

    @checked()
    def __init__(
        self,
        size: Side | Sequence[Side],
        on_object: Share = 0.5,
        least_visible: Share = 0.1,
        whole: Share = 0.0,
    ) -> None:
        self.size, self.on_object = np.array(sides_in(size, self)), on_object
        self.least_visible, self.whole = least_visible, whole

    def _place(self, corners: NDArray[Any], image: NDArray[Any], tile: NDArray[Any]) -> Any:
        point = np.random.rand(2) * image
        if len(corners) and np.random.rand() < self.on_object:
            point = corners[np.random.randint(len(corners))].reshape(2, 2).mean(0)
        # Around a point, and then pushed inside, so that the image's edges are seen as often.
        return (point - np.random.rand(2) * tile).clip(0, image - tile).astype(int)

    @autocast_box_type()
    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        if "gt_bboxes" not in results or {"gt_masks", "gt_seg_map"} & results.keys():
            raise InputError("RandomTile must follow a LoadAnnotations that loads only boxes.")
        boxes, image = results["gt_bboxes"], np.array(results["img"].shape[1::-1])
        corners, tile = boxes.numpy(), np.minimum(self.size, image)
        if (image > tile).any() and np.random.rand() < self.whole:
            # The margin keeps boxes near the limit from being taught as background.
            is_kept = (corners[:, 2:] - corners[:, :2] > LARGE * tile / 2).any(1)
        else:
            (x, y), (width, height) = self._place(corners, image, tile), tile.tolist()
            areas = boxes.areas.numpy().clip(max=width * height)
            results["img"] = results["img"][y : y + height, x : x + width].copy()
            results["img_shape"] = height, width
            boxes.translate_([-x, -y])
            boxes.clip_((height, width))
            is_kept = boxes.areas.numpy() > self.least_visible * areas
        for key in results.keys() & {"gt_bboxes", "gt_bboxes_labels", "gt_ignore_flags"}:
            results[key] = results[key][is_kept]
        return results
