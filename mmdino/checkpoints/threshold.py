"""The score threshold that is stored with a model's weights."""

from collections.abc import Mapping
from typing import Any, NamedTuple

KEY = "mmdino_threshold"  # in a checkpoint's meta; not in dataset_meta, which fine-tuning inherits
ORIGINS = {
    "given": "as given",
    "config": "the config's model.test_cfg.score_thr",
    "validation": "which had the best F1 in validation",
    "coco": "which had the best F1 on a sample of COCO",
    "class_loss": "a usual one for this kind of class loss",
    "split": "which has the best F1 on these images",
    "default": "since these weights store none",
}


class Threshold(NamedTuple):
    value: float  # only higher scores are kept
    origin: str  # one of ORIGINS

    def __str__(self) -> str:
        return f"{self.value:g}, {ORIGINS[self.origin]}"

    def as_meta(self) -> dict[str, Any]:
        return {KEY: self._asdict()}


def threshold_in(checkpoint: Mapping[str, Any]) -> Threshold | None:
    match (checkpoint.get("meta") or {}).get(KEY):
        case {"value": float(value), "origin": str(origin)} if origin in ORIGINS:
            return Threshold(value, origin)
    return None
