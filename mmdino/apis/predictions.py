"""What any trained mmdet box detector finds in the images of a split, as plain arrays.

trained = find_model("work_dirs/my")
split = read_split(trained.config, trained.classes, "val")
detections = Predictor(trained).predict(split)
"""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch
from mmengine.model import revert_sync_batchnorm
from tqdm import tqdm

from mmdino import zoo
from mmdino.apis.detect.detector import usable_device
from mmdino.apis.detect.images import BUILDING, Preparation, Prepared
from mmdino.apis.detect.models import Trained, find_model
from mmdino.apis.splits import read_split
from mmdino.data.scoring import Detections, Split
from mmdino.data.scoring.records import Array, rows_of
from mmdino.errors import InputError

__all__ = ["Predictor", "find_model", "high_threshold", "read_split"]

READ_AHEAD = 4  # images, so that a GPU does not wait for their decoding
# Some of mmdet's published checkpoints hold these, which its models take from the config.
FROM_THE_CONFIG = ("data_preprocessor.mean", "data_preprocessor.std")
USUAL_THRESHOLD = 0.05  # the highest that mmdet's configs score with


def high_threshold(model: Mapping[str, Any]) -> float | None:
    """The `score_thr` of a model's config, if it takes a notable part of AP."""
    settings = model.get("test_cfg")
    settings = settings if isinstance(settings, Mapping) else {}
    last_stage = settings.get("rcnn")  # of a two-stage model
    value = (last_stage if isinstance(last_stage, Mapping) else settings).get("score_thr") or 0
    return value if value > USUAL_THRESHOLD else None


class Predictor:
    """A model exactly as its config says: a stock one stays stock, and `test_cfg` is untouched.

    Args:
        trained: As `find_model` gives it.
        device: By default the GPU, if there is one.

    Attributes:
        model: In eval mode, on the device.
        prepare: Gives an image's `batch` for `model.test_step`, by the config's test pipeline.
    """

    def __init__(self, trained: Trained, device: str | torch.device | None = None) -> None:
        device, config = usable_device(device), dict(trained.config.model)
        if "data_preprocessor" in trained.config:
            config.setdefault("data_preprocessor", trained.config.data_preprocessor)
        state = {name: t for name, t in trained.state.items() if name not in FROM_THE_CONFIG}
        with BUILDING:
            try:
                built = zoo.build(type(trained.config.model)(config), state)
            except ValueError as error:
                raise InputError(f"Cannot load {trained.weights}. {error}") from error
            self.prepare = Preparation(trained.config, trained.dataset_meta)
        self.model: Any = revert_sync_batchnorm(built).to(device).eval()
        self.classes, self.weights = trained.classes, trained.weights

    def predict(self, split: Split) -> Detections:
        """One image at a time, so that padding plays no part."""
        rows = []
        images = zip(self._prepared(split.paths), split.paths, split.sizes, strict=True)
        for image, path, size in tqdm(images, "Predicting", len(split.paths), unit="image"):
            if None not in size and (seen := image.picture.shape[1::-1]) != size:
                raise InputError(
                    "{} is {}x{}, but its annotations are for {}x{}.".format(path, *seen, *size)
                )
            rows.append(self._rows(image))
        return split.detections(rows)

    def _prepared(self, paths: Sequence[str]) -> Iterator[Prepared]:
        waiting: deque[Future[Prepared]] = deque()
        with ThreadPoolExecutor(READ_AHEAD) as pool:
            for path in paths:
                waiting.append(pool.submit(self.prepare, path))
                if len(waiting) > READ_AHEAD:
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()

    @torch.no_grad()
    def _rows(self, image: Prepared) -> Array:
        instances = self.model.test_step(image.batch)[0].get("pred_instances")
        if instances is None or "bboxes" not in instances:
            raise InputError(f"{self.weights} is of a model that predicts no boxes.")
        rows = rows_of(instances)
        if (label := int(rows[:, 5].max(initial=0))) >= len(self.classes):
            raise InputError(
                f"{self.weights} gave label {label}, but names only {len(self.classes)} classes."
            )
        return rows
