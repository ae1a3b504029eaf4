"""Steps of a pipeline that run only in a part of the training."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from mmcv.transforms import BaseTransform, Compose

from mmdino.config.options import Share, checked
from mmdino.registry import TRANSFORMS


@TRANSFORMS.register_module()
class InStage(BaseTransform):
    """Applies `transforms` while its stage lasts. Without a `StagesHook`, it always does.

    Args:
        stage: A name in the hook's `spans`.
        transforms: The steps to apply.
        prob: The share of the stage's images that get them.
        otherwise: The steps for all other images.
    """

    @checked()
    def __init__(
        self, stage: str, transforms: Sequence[Any], prob: Share = 1, otherwise: Sequence[Any] = ()
    ) -> None:
        self.stage, self.prob = stage, prob
        self.transforms = [Compose(list(transforms)), Compose(list(otherwise))]
        # Persistent workers keep their copy of the pipeline, so the switch is in shared memory.
        self.is_on = torch.tensor(True).share_memory_()

    def transform(self, results: dict[str, Any]) -> dict[str, Any] | None:
        chosen, otherwise = self.transforms
        applies = self.is_on.item() and np.random.rand() < self.prob
        return (chosen if applies else otherwise)(results)


def staged_steps(pipeline: Any) -> Iterator[InStage]:
    """Those of a built pipeline, inside any wrappers."""
    if isinstance(pipeline, InStage):
        yield pipeline
    steps = getattr(pipeline, "transforms", None)
    for step in steps if isinstance(steps, Iterable) else ():
        yield from staged_steps(step)
