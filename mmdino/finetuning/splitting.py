"""Hold out validation images, the same ones on every machine."""

import hashlib
from collections import Counter, defaultdict
from dataclasses import replace

from mmdino.data.annotations import Annotations, Picture
from mmdino.errors import InputError

MOST_HELD_OUT = 5000


def _classes(pictures: list[Picture]) -> Counter[str]:
    return Counter(box.name for picture in pictures for box in picture.boxes if not box.crowd)


def hold_out(annotations: Annotations, share: float) -> tuple[Annotations, Annotations]:
    """The training and the validation part. No class loses most of its boxes to the second."""
    by_photo = defaultdict(list)
    for picture in annotations.pictures:
        # Roboflow names its augmented copies of one photo NAME.rf.HASH.jpg.
        by_photo[picture.file.split(".rf.")[0]].append(picture)
    order = sorted(by_photo, key=lambda name: hashlib.sha256(ascii(name).encode()).digest())
    labelled = [name for name in order if _classes(by_photo[name])]
    if len(labelled) < 2:
        raise InputError(
            f"{annotations.path} has boxes in fewer than two photos, so none can be held out."
        )
    wanted = min(MOST_HELD_OUT, max(1, round(share * len(annotations.pictures))))
    totals, taken = annotations.counts(), Counter[str]()
    held: list[Picture] = []
    for name in order:
        classes = _classes(by_photo[name])
        leaves_enough = all(taken[c] + n <= max(share, 0.5) * totals[c] for c, n in classes.items())
        if len(held) < wanted and leaves_enough:
            held += by_photo[name]
            taken += classes
    if not taken:
        held += by_photo[labelled[0]]
    ids = {picture.id for picture in held}
    train = [picture for picture in annotations.pictures if picture.id not in ids]
    val = [picture for picture in annotations.pictures if picture.id in ids]
    return replace(annotations, pictures=train), replace(annotations, pictures=val, notes=[])
