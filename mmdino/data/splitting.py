"""Hold out validation images by their names, so that none moves when the file changes."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import unquote

from mmdino.data.annotations import Annotations, as_name
from mmdino.errors import InputError, some

PARTS = ("train", "val")
SUFFIXES = re.compile(r"([._](jpe?g|png|bmp|tiff?|webp|avif|gif))+$", re.IGNORECASE)
FEW_NAMES = 20


def _draw(photo: str) -> float:
    """A number from 0 to 1. Stored configs rely on it, so it must never change."""
    return int.from_bytes(hashlib.sha256(ascii(photo).encode()).digest()[:6], "big") / 2**48


@dataclass(frozen=True)
class HoldOut:
    """Which images of a file are for validation.

    Args:
        val_share: The chance that an image is.
        always_train: Names of images that are not, whatever their chance.
        always_val: Names of images that are.
        by_folder: Whether an image's folders count as part of its name.
    """

    val_share: float
    always_train: Collection[str] = ()
    always_val: Collection[str] = ()
    by_folder: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.val_share, float) and 0 < self.val_share < 1):
            raise InputError(f"val_share must be between 0 and 1, not {self.val_share!r}.")

    def photo(self, file: str) -> str:
        """What another export leaves of a name. Roboflow's copies are NAME_jpg.rf.HASH.jpg."""
        name = as_name(unquote(file if self.by_folder else file.rpartition("/")[2]))
        return SUFFIXES.sub("", name.split(".rf.")[0])

    def part(self, annotations: Annotations, name: str) -> Annotations:
        if name not in PARTS:
            raise InputError(f"The part of a split is 'train' or 'val', not {name!r}.")
        fixed = dict.fromkeys(map(self.photo, self.always_train), False)
        fixed |= dict.fromkeys(map(self.photo, self.always_val), True)
        photos = (self.photo(image.file) for image in annotations.images)
        held = (fixed.get(photo, _draw(photo) < self.val_share) for photo in photos)
        pairs = zip(annotations.images, held, strict=True)
        images = [image for image, is_held in pairs if is_held == (name == "val")]
        if name == "train":
            return replace(annotations, images=images, notes=list(annotations.notes))
        note = f"Held out by name from the file's {len(annotations.images):,} images."
        return replace(annotations, images=images, notes=[note], dropped=0)

    def made_usable(self, annotations: Annotations) -> "HoldOut":
        """With exceptions where chance leaves a class, `train` or `val` with too little."""
        photos = {self.photo(image.file) for image in annotations.images}
        by_folder = replace(self, by_folder=True)
        paths = {by_folder.photo(image.file) for image in annotations.images}
        if len(photos) < FEW_NAMES and 2 * len(photos) <= len(paths):  # as in scene_1/rgb.png
            return by_folder.made_usable(annotations)
        classes = self._classes_by_photo(annotations)
        if len(classes) < 2:
            raise InputError(
                f"{annotations.path} has boxes in fewer than two photos, so none can be held out."
            )
        held = self._classes_by_photo(self.part(annotations, "val"))
        trained = Counter(name for photo in classes if photo not in held for name in classes[photo])
        to_train, to_val = (
            [photo for photo in map(self.photo, names) if photo in photos]
            for names in (self.always_train, self.always_val)
        )
        for photo in sorted(held, key=_draw, reverse=True):
            is_too_many = len(held) > max(self.val_share, 0.5) * len(classes)
            if photo not in to_val and (is_too_many or held[photo] - trained.keys()):
                trained.update(held.pop(photo))
                to_train.append(photo)
        if not held:
            spare = [photo for photo in classes if all(trained[n] > 1 for n in classes[photo])]
            to_val.append(min(spare or classes, key=_draw))
        to_train = [photo for photo in to_train if photo not in to_val]
        return replace(self, always_train=to_train, always_val=to_val)

    def _classes_by_photo(self, annotations: Annotations) -> dict[str, set[str]]:
        classes = defaultdict(set)
        for image in annotations.images:
            for box in image.boxes:
                if not box.crowd:
                    classes[self.photo(image.file)].add(box.name)
        return dict(classes)


def take_part(annotations: Annotations, split: Mapping[str, Any]) -> Annotations:
    """`split` is a config's: the name of a `part`, and the arguments of a HoldOut."""
    options = dict(split)
    try:
        name, hold_out = options.pop("part"), HoldOut(**options)
    except (KeyError, TypeError) as error:
        raise InputError(
            f"The split of {annotations.path} takes a part, a val_share and, if need be, "
            f"always_train, always_val and by_folder. It has {some(split)}."
        ) from error
    if not any(image.boxes for image in annotations.images):
        return annotations  # test images, given in place of the file that was split
    return hold_out.part(annotations, name)
