"""Read a split's label files, as they are now, into what a COCO-format file gives."""

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence

from mmdino.data.annotations import Annotations, Id, ImageInfo
from mmdino.data.box_checks import wrong_box_format, wrong_yolo_format
from mmdino.data.formats.kinds import YOLO
from mmdino.data.formats.label import Label
from mmdino.data.formats.manifests import Classes
from mmdino.data.formats.pairing import Pairing, last_name
from mmdino.data.formats.source import Source
from mmdino.data.formats.yolo import in_pixels, read_yolo
from mmdino.data.image_checks import inspect_images
from mmdino.data.loading import LoadImage
from mmdino.errors import InputError, counted, some

LISTED = 10  # faulty files


def read_labels(source: Source) -> Annotations:
    """An image's id is its name, which stays the same as the data grows."""
    subset, classes_of = source.gather()
    is_yolo, notes = subset.kind is YOLO, subset.notes
    files = _usable(subset.found, _takes_for_background(source, is_yolo, subset.found), notes)
    if not files:
        raise InputError.of_all(f"{source.path} has no image in {source.images}.", notes)
    folders = dict.fromkeys(_folder(file) for file in files.values() if file and is_yolo)
    classes = {folder: classes_of(folder) for folder in folders}
    named = list({c.file: c for c in classes.values() if c and c.names}.values())

    def read(file: str) -> Label:
        return read_yolo(file, classes[_folder(file)]) if is_yolo else subset.kind.read(file)

    labels = _read_all(files, read, source)
    found = Annotations(str(source.path), [], {}, crowd_mark="'difficult'")
    found.notes += [_describe(subset.kind.title, is_yolo, named), *notes]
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
    found.categories = _categories(used, is_yolo, named)
    problems = (is_yolo and wrong_yolo_format(found.images)) or wrong_box_format(found.images)
    if problems:
        raise InputError.of_all(f"{source.path} cannot be used:", problems)
    return found


def _folder(path: str) -> str:
    return path.rpartition("/")[0]


def _describe(title: str, is_yolo: bool, named: Sequence[Classes]) -> str:
    if not is_yolo:
        return f"Read as {title} labels."
    if named:
        return f"Read as YOLO labels, with the class names of {some([c.file for c in named], 3)}."
    return "Read as YOLO labels. No data.yaml or classes.txt names the classes, so numbers do."


def _takes_for_background(source: Source, is_yolo: bool, pairing: Pairing) -> Callable[[str], bool]:
    """Which images with no label file are used."""
    if source.background is not None or source.path.is_file():
        return lambda _: source.background is not False
    if not (is_yolo and source.path.is_relative_to(source.images)):
        return lambda _: is_yolo
    # This is no folder of training images alone, and may also hold previews, or photos to test on.
    labelled = {_folder(image) for image, label in pairing.labels.items() if label}
    return lambda image: _folder(image) in labelled


def _usable(
    pairing: Pairing, is_background: Callable[[str], bool], notes: list[str]
) -> dict[str, str | None]:
    def note(text: str, paths: Sequence[str], noun: str) -> None:
        if paths:
            names = some([last_name(path) for path in paths])
            notes.append(f"{text.format(counted(len(paths), noun))}: {names}.")

    note("Left out {} with no image", pairing.strays, "label file")
    note("Found the images of {} by the names inside", pairing.renamed, "label file")
    used = {path: label for path, label in pairing.labels.items() if label or is_background(path)}
    note("Found no label file for {}", [path for path in used if not used[path]], "image")
    note("Left out {} with no label file", [p for p in pairing.labels if p not in used], "image")
    return used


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


def _categories(
    used: Collection[str], is_yolo: bool, named: Sequence[Classes]
) -> dict[str, Id | None]:
    """Only YOLO numbers its classes. Any ids of ours would differ between splits."""
    if not is_yolo:
        return dict.fromkeys(sorted(used, key=lambda name: (name.casefold(), name)))
    numbered = [pair for classes in named for pair in (classes.names or {}).items()]
    numbered += sorted((int(name), name) for name in {*used} - {name for _, name in numbered})
    categories: dict[str, Id | None] = {}
    taken = set()
    for number, name in numbered:
        if name not in categories:
            categories[name] = None if number in taken else number
            taken.add(number)
    return categories
