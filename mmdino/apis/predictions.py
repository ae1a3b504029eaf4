"""What any trained mmdet box detector finds in the images of a split, as plain arrays.

trained = find_model("work_dirs/my")
split = read_split(trained.config, trained.classes, "val")
detections = Predictor(trained).predict(split)
"""

from collections.abc import Mapping
from typing import Any

import torch
from mmengine.model import revert_sync_batchnorm
from tqdm import tqdm

from mmdino import zoo
from mmdino.apis.detect.detector import usable_device
from mmdino.apis.detect.images import BUILDING, Preparation, Prepared
from mmdino.apis.detect.models import Trained, find_model
from mmdino.apis.detect.streaming import raising, stream
from mmdino.apis.splits import read_split
from mmdino.data.scoring import Detections, Split
from mmdino.data.scoring.records import Array, rows_of
from mmdino.data.tiling import OURS_ONLY
from mmdino.errors import InputError
from mmdino.models.batching import joined, treats_images_alone
from mmdino.models.detectors.base import SetDetector
from mmdino.utils.fixed_weights import Store, fixed_weights

__all__ = ["Predictor", "find_model", "high_threshold", "read_split"]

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
        if self.prepare.tiled and not isinstance(built, SetDetector):
            raise InputError(f"{OURS_ONLY}, and {trained.weights} is a {config['type']}.")
        self.device = device
        self.model: Any = revert_sync_batchnorm(built).to(device).eval()
        self.classes, self.weights = trained.classes, trained.weights

    def predict(self, split: Split) -> Detections:
        """Only images of one size go together, so that padding plays no part."""
        derived: Store | None = {} if treats_images_alone(self.model) else None
        most = None if derived is not None and isinstance(self.model, SetDetector) else 1

        def predict(images: list[Prepared]) -> list[tuple[Array, tuple[int, ...]]]:
            with fixed_weights(derived):
                samples = self.model.test_step(joined([image.batch for image in images]))
            pairs = zip(samples, images, strict=True)
            return [(self._rows(sample), image.picture.shape[1::-1]) for sample, image in pairs]

        rows, outcomes = [], stream(split.paths, self.prepare, predict, self.device, most)
        images = zip(raising(outcomes), split.paths, split.sizes, strict=True)
        for outcome, path, size in tqdm(images, "Predicting", len(split.paths), unit="image"):
            if None not in size and outcome[1] != size:
                raise InputError(
                    "{} is {}x{}, but its annotations are for {}x{}.".format(
                        path, *outcome[1], *size
                    )
                )
            rows.append(outcome[0])
        return split.detections(rows)

    def _rows(self, sample: Any) -> Array:
        instances = sample.get("pred_instances")
        if instances is None or "bboxes" not in instances:
            raise InputError(f"{self.weights} is of a model that predicts no boxes.")
        rows = rows_of(instances)
        if (label := int(rows[:, 5].max(initial=0))) >= len(self.classes):
            raise InputError(
                f"{self.weights} gave label {label}, but names only {len(self.classes)} classes."
            )
        return rows
