"""The boxes of many images in flat arrays, ordered by image."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from mmdet.structures.bbox import get_box_tensor
from numpy.typing import NDArray

from mmdino.data.annotations import as_name
from mmdino.data.labels import classes_by_label

Array = NDArray[Any]


class Truth(NamedTuple):
    images: Array  # (G,) each box's image, from 0 and rising
    corners: Array  # (G, 4) in the image's own pixels
    labels: Array  # (G,)
    crowds: Array  # (G,) whether it is a region that is not scored
    areas: Array  # (G,) as the annotations state them


class Detections(NamedTuple):
    images: Array  # (D,) each box's image, from 0 and rising
    corners: Array  # (D, 4) in the image's own pixels
    scores: Array  # (D,)
    labels: Array  # (D,)

    def take(self, chosen: Array) -> "Detections":
        return Detections(*(part[chosen] for part in self))


def rows_of(instances: Any) -> Array:
    """One image's `pred_instances` as rows of (x1, y1, x2, y2, score, label)."""
    parts = get_box_tensor(instances.bboxes), instances.scores, instances.labels
    return np.column_stack([part.detach().cpu().float().numpy() for part in parts])


def area_of(corners: Array) -> Array:
    return (corners[..., 2:].astype(np.float64) - corners[..., :2]).prod(-1)


@dataclass
class Split:
    """Images with their true boxes.

    Args:
        classes: The name of each label.
        paths: Of the I images.
        sizes: The (width, height) that the annotations give each image.
        truth: The boxes of all images.
        listed: For each image, (C,) flags of the classes that its annotation file has.
        notes: What the reader left out or assumed.
    """

    classes: Sequence[str]
    paths: list[str]
    sizes: list[tuple[int, int]]
    truth: Truth
    listed: list[Array]
    notes: list[str]

    @classmethod
    def of(cls, datasets: Iterable[Any], classes: Sequence[str]) -> "Split":
        """From mmdet's data sets, with no wrappers. Their classes meet `classes` by name."""
        paths: list[str] = []
        notes: list[str] = []
        sizes, rows, listed = [], [], []
        by_name = {as_name(name): label for label, name in enumerate(classes)}
        for dataset in datasets:
            names = list(map(as_name, classes_by_label(dataset) or classes))
            ids = getattr(dataset, "cat_ids", None) or ()  # ours has None for a class it lacks
            lacking = {name for name, key in zip(names, ids, strict=False) if key is None}
            flags = np.isin(list(map(as_name, classes)), list({*names} - lacking))
            labels = dict(enumerate(map(by_name.get, names)))
            notes += getattr(dataset, "notes", ())
            for record in map(dataset.get_data_info, range(len(dataset))):
                for box in record.get("instances", ()):
                    if "bbox" in box and (label := labels.get(box.get("bbox_label"))) is not None:
                        x1, y1, x2, y2 = box["bbox"]
                        area = box.get("area", (x2 - x1) * (y2 - y1))
                        crowd = box.get("ignore_flag", 0)
                        rows.append((len(paths), x1, y1, x2, y2, label, crowd, area))
                paths.append(record.get("img_path"))
                sizes.append((record.get("width"), record.get("height")))
                listed.append(flags)
        table = np.array(rows, np.float64).reshape(-1, 8)
        images, true_labels = table[:, 0].astype(int), table[:, 5].astype(int)
        truth = Truth(images, table[:, 1:5], true_labels, table[:, 6] > 0, table[:, 7])
        return cls(classes, paths, sizes, truth, listed, notes)

    def only(self, chosen: Sequence[bool]) -> "Split":
        """With the images whose flag is set."""
        flags = np.array(chosen, bool)
        truth = Truth(*(part[flags[self.truth.images]] for part in self.truth))
        return Split(
            self.classes,
            list(compress(self.paths, chosen)),
            list(compress(self.sizes, chosen)),
            truth._replace(images=(np.cumsum(flags) - 1)[truth.images]),
            list(compress(self.listed, chosen)),
            self.notes,
        )

    def detections(self, rows: Iterable[Array]) -> Detections:
        """From each image's `rows_of`. Nobody looked for a class that the image's annotation file
        lacks, so its detections are neither right nor wrong, and are left out.
        """
        kept = [np.zeros((0, 6), np.float32)]
        for own, listed in zip(rows, self.listed, strict=True):
            is_listed = np.append(listed, False)[own[:, 5].astype(int).clip(max=len(listed))]
            kept.append(own[is_listed & np.isfinite(own).all(1)])
        images = np.repeat(np.arange(len(self.paths)), list(map(len, kept[1:])))
        table = np.concatenate(kept)
        return Detections(images, table[:, :4], table[:, 4], table[:, 5].astype(int))
