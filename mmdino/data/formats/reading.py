"""Read a split's label files, as they are now, into what a COCO-format file gives."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

from mmdino.data.annotations import Annotations, Id, ImageInfo
from mmdino.data.formats.kinds import YOLO
from mmdino.data.formats.label import Label
from mmdino.data.formats.manifests import Classes
from mmdino.data.formats.pairing import Pairing, last_name
from mmdino.data.formats.source import Source
from mmdino.data.formats.yolo import in_pixels
from mmdino.data.image_checks import inspect_images
from mmdino.data.loading import LoadImage
from mmdino.errors import InputError, counted, some

LISTED = 10  # faulty files


def read_labels(source: Source) -> Annotations:
    """An image's id is its name, which stays the same as the data grows."""
    subset, classes = source.gather()
    is_yolo, read = subset.kind is YOLO, subset.kind.read
    if classes:
        read = partial(read, names=classes.names, pose_numbers=classes.pose_numbers)
    found = Annotations(str(source.path), [], {}, crowd_mark="'difficult'")
    found.notes += [_describe(subset.kind.title, is_yolo, classes), *subset.notes]
    is_listed = not source.path.is_dir()
    background = (is_yolo or is_listed) if source.background is None else source.background
    files = _usable(subset.found, background, found.notes)
    if not files:
        raise InputError.of_all(f"{source.path} has no image in {source.images}.", found.notes)
    labels = _read_all(files, read, source)
    sizes = _sizes(labels, found.notes)

    remarks, home = defaultdict(list), f"{source.images}/"
    for path, label in labels.items():
        name, size, boxes = path.replace(os.sep, "/"), sizes[path], label.boxes
        name = name.removeprefix(home.replace(os.sep, "/"))
        if is_yolo:  # an image with no size is a bad one, which the check of the files reports
            boxes = [in_pixels(box, size) for box in boxes] if size else []
        found.images.append(ImageInfo(name, name, size, boxes))
        for remark in label.remarks:
            remarks[remark].append(name)
    found.notes += [
        f"{remark.format(counted(len(names), 'shape'))}, in {some(dict.fromkeys(names))}."
        for remark, names in remarks.items()
    ]
    if outside := [path for path in files if not path.startswith(str(source.images))]:
        found.notes.append(
            f"Reads {counted(len(outside), 'image')} from outside {source.images}, such as "
            f"{outside[0]}."
        )
    used = {box.name for label in labels.values() for box in label.boxes}
    found.categories = _categories(used, is_yolo, classes)
    return found


def _describe(title: str, is_yolo: bool, classes: Classes | None) -> str:
    if not is_yolo:
        return f"Read as {title} labels."
    if classes and classes.names:
        return f"Read as YOLO labels, with the class names of {classes.file}."
    return "Read as YOLO labels. No data.yaml or classes.txt names the classes, so numbers do."


def _usable(pairing: Pairing, background: bool, notes: list[str]) -> dict[str, str | None]:
    def note(text: str, paths: Sequence[str], noun: str) -> None:
        if paths:
            names = some([last_name(path) for path in paths])
            notes.append(f"{text.format(counted(len(paths), noun))}: {names}.")

    note("Left out {} with no image", pairing.strays, "label file")
    note("Found the images of {} by the names inside", pairing.renamed, "label file")
    bare = [path for path, label in pairing.labels.items() if not label]
    note(
        "Found no label file for {}" if background else "Left out {} with no label file",
        bare,
        "image",
    )
    return {path: label for path, label in pairing.labels.items() if label or background}


def _read_all(
    files: dict[str, str | None], read: Callable[[str], Label], source: Source
) -> dict[str, Label]:
    labels, problems = {}, []
    for image, file in files.items():
        try:
            labels[image] = read(file) if file else Label([])
        except InputError as error:
            problems.append(str(error))
    if problems:
        more = [f"And {len(problems) - LISTED:,} more."] * (len(problems) > LISTED)
        heading = f"{counted(len(problems), 'label file')} of {source.path} cannot be used:"
        raise InputError.of_all(heading, problems[:LISTED] + more)
    return labels


def _sizes(labels: dict[str, Label], notes: list[str]) -> dict[str, tuple[int, int] | None]:
    """As stated, or else of the upright image, on which today's tools have their users draw."""
    sizes = {path: label.size for path, label in labels.items()}
    unstated, turned = [path for path, size in sizes.items() if size is None], []
    for path, loaded in zip(unstated, inspect_images(unstated, LoadImage()), strict=True):
        if not isinstance(loaded, str):
            sizes[path] = loaded.size
            if loaded.size != loaded.stored and labels[path].boxes:
                turned.append(last_name(path))
    if turned:
        notes.append(
            f"EXIF turns {counted(len(turned), 'image')} whose labels give no size, so check that "
            f"the boxes were drawn on the upright picture: {some(turned)}."
        )
    return sizes


def _categories(used: set[str], is_yolo: bool, classes: Classes | None) -> dict[str, Id | None]:
    """Only YOLO numbers its classes. Any ids of ours would differ between splits."""
    if not is_yolo:
        return dict.fromkeys(sorted(used, key=lambda name: (name.casefold(), name)))
    if not (classes and classes.names):
        return {name: int(name) for name in sorted(used, key=int)}
    categories: dict[str, Id | None] = {}
    for number, name in classes.names.items():
        categories.setdefault(name, number)
    return categories
