"""Compare an ONNX file with the model as mmdet runs it."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnxruntime
import torch
from mmdet.structures import DetDataSample
from PIL import Image
from torch import Tensor

from mmdino.apis.export.graph import INPUT
from mmdino.errors import InputError
from mmdino.models.detectors.base import SetDetector

Shape = tuple[int, int, int]  # (images, height, width)
UNTRACED = (1, 480, 640), (3, 203, 150)  # for a graph that takes any size
BOX_TOLERANCE, SCORE_TOLERANCE = 0.25, 0.01  # in pixels, and of the best score
# Rounding swaps the ranks of a few near-equal proposals, and with them their queries.
LEAST_SHARE = 0.9


class Agreement(NamedTuple):
    shape: Shape
    share: float  # of PyTorch's detections, that the file gives too

    def __str__(self) -> str:
        images, height, width = self.shape
        return f"{self.share:.1%} of the detections agree on {images} x {width}x{height}"


def _pictures(count: int, height: int, width: int) -> Tensor:
    """Coloured blotches: on noise, all cells would look alike and their ranks would be chance."""
    coarse = np.random.default_rng(0).integers(0, 256, (count, 9, 9, 3), np.uint8)
    smooth = [Image.fromarray(cells).resize((width, height)) for cells in coarse]
    return torch.from_numpy(np.stack([np.asarray(picture) for picture in smooth]))


def share_in_common(expected: Sequence[Tensor], found: Sequence[Tensor]) -> float:
    """The share of the expected detections that were found. Each is a batch's three outputs."""
    (boxes, scores, labels), (found_boxes, found_scores, found_labels) = expected, found
    if boxes.shape != found_boxes.shape:
        return 0
    same = (
        (torch.cdist(boxes, found_boxes, p=torch.inf) <= BOX_TOLERANCE)
        & ((scores[..., None] - found_scores[:, None]).abs() <= SCORE_TOLERANCE * scores.max())
        & (labels[..., None] == found_labels[:, None])
    )
    return same.any(2).float().mean().item()


@torch.no_grad()
def _agreement(
    session: onnxruntime.InferenceSession, model: SetDetector, shape: Shape
) -> Agreement:
    images = _pictures(*shape)[..., : session.get_inputs()[0].shape[3]].contiguous()
    samples = [DetDataSample(metainfo={"img_shape": shape[1:]}) for _ in images]
    batch = model.data_preprocessor(
        {"inputs": list(images.flip(3).movedim(3, 1)), "data_samples": samples}
    )
    sizes = [shape[1:]] * len(images)
    expected = model.bbox_head.detect(model.run(batch["inputs"], sizes, None, False).layers, sizes)
    found = list(map(torch.from_numpy, session.run(None, {INPUT: images.numpy()})))
    return Agreement(shape, share_in_common(expected[:3], found))


def prove(file: Path, model: SetDetector, shapes: Sequence[Shape]) -> list[Agreement]:
    try:
        session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
        agreements = [_agreement(session, model, shape) for shape in shapes]
    except Exception as error:  # ONNX Runtime's errors share no base class
        raise InputError(
            f"ONNX Runtime cannot run the export, so nothing was written: {error}"
        ) from error
    if failed := [str(found) for found in agreements if found.share < LEAST_SHARE]:
        raise InputError(
            f"ONNX Runtime differs from PyTorch, so nothing was written: only {failed[0]}."
        )
    return agreements
