"""What the steps of a conversion hand each other."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from mmengine.config import Config

from mmdino.checkpoints.contents import State
from mmdino.checkpoints.threshold import Threshold


@dataclass
class Converted:
    layout: str  # as it is named to the user
    config: Config
    state: State  # under our names
    classes: Sequence[str] | None = None  # None: a row's number is a category id
    assumed: list[str] = field(default_factory=list)  # settings that the file does not record
    dataset_meta: Mapping[str, Any] = field(default_factory=dict)  # facts of the training data
    is_coco: bool = False  # whether the file says that its rows are COCO's category ids
    packs_coco: bool = False  # whether its code gives COCO 80 rows, and other data one for each id
    threshold: Threshold | None = None  # that `detect` uses by default
