"""Which of an export's folders has the photos, where masks and previews share their names."""

import os
import re
from pathlib import Path

from mmdino.data.formats.files import split_of
from mmdino.errors import InputError, some

PHOTOS = {"image", "images", "img", "imgs", "jpegimages", "photos", "pictures", "rgb"}
NOT_PHOTOS = {"annotations", "depth", "gt", "label", "labels", "mask", "masks", "seg", "thumbnails"}
NAME_FOLDER = "with --images, or with --train-images and its kin."


def fitness(folder: Path, file: Path, root: Path) -> tuple[int, ...]:
    """How well a folder's name and place suit the images of a file of annotations."""
    inner = folder.relative_to(root).parts if folder.is_relative_to(root) else (folder.name,)
    words = set(re.findall("[a-z]+", " ".join(inner).lower()))
    split, wanted = split_of(folder, root), split_of(file, root)
    is_photos = not words & NOT_PHOTOS
    is_named = bool(words & PHOTOS) or (len(inner) == 1 and split is not None)
    is_usual = is_photos and (is_named or folder == file.parent)
    nearness = len(os.path.commonpath([folder, file])) if is_usual else 0
    return split in (wanted, None), is_usual, is_photos, split == wanted, nearness


def ambiguous(labels: Path, folders: list[Path]) -> InputError:
    return InputError(
        f"The images of {labels} could be those in {some(folders)}. Name the folder {NAME_FOLDER}"
    )


def not_found(labels: Path, names: list[str], folder: Path) -> InputError:
    return InputError(
        f"The images of {labels}, such as {some(names, 2)}, are not in {folder} or below it. "
        f"Name their folder {NAME_FOLDER}"
    )
