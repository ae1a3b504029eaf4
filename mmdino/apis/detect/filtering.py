"""Which of a model's detections a caller wants."""

from collections.abc import Iterable, Sequence
from numbers import Real

import numpy as np
from numpy.typing import NDArray

from mmdino.apis.detect.results import DetectionResult
from mmdino.errors import InputError, closest, some

Classes = str | int | Iterable[str | int] | None  # names or labels; None for all


def _labels_of(wanted: str | int, names: Sequence[str]) -> NDArray[np.bool_]:
    if isinstance(wanted, str) and wanted in names:
        return np.array(names) == wanted
    if isinstance(wanted, int | np.integer) and 0 <= wanted < len(names):
        return np.arange(len(names)) == wanted
    meant = closest(str(wanted), names)
    hint = f"Did you mean {meant!r}?" if meant else f"It has {some(names)}."
    raise InputError(f"The model has no class {wanted!r}. {hint}")


class Filter:
    """Checks its arguments at once, before any image is read.

    Args:
        threshold: Only higher scores are kept; at 0, all are.
        classes: The ones that are kept.
        names: The name of each of the model's labels.
    """

    def __init__(self, threshold: float, classes: Classes, names: Sequence[str]) -> None:
        if not (isinstance(threshold, Real) and 0 <= threshold <= 1):
            raise InputError(f"The score threshold is {threshold!r}, but must be from 0 to 1.")
        self.threshold: float = threshold
        self.is_wanted: NDArray[np.bool_] = np.full(len(names), classes is None)
        if classes is not None:
            for wanted in [classes] if isinstance(classes, str | int | np.integer) else classes:
                self.is_wanted |= _labels_of(wanted, names)

    def __call__(self, found: DetectionResult) -> DetectionResult:
        is_sure = (found.scores > self.threshold) | (self.threshold == 0)
        return found[is_sure & self.is_wanted[found.labels]]
