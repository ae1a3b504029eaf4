"""Find the splits of an export, as Roboflow, CVAT, Label Studio and COCO itself lay them out."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from mmdino.data.annotations import Annotations
from mmdino.data.image_files import drop_folders, locate, tail
from mmdino.data.reader import collector_paused, load_json, parse_annotations, read_annotations
from mmdino.errors import InputError, counted, some

OWN_FOLDER = "_mmdino"  # the ending of the folder that `init` writes beside a config
WORDS = {
    "train": ("train", "training", "trainval"),
    "val": ("val", "valid", "validation"),
    "test": ("test", "testing"),
}
OTHER_TASKS = ("captions_", "person_keypoints_", "image_info_", "stuff_", "panoptic_")
PHOTOS = {"image", "images", "img", "imgs", "jpegimages", "photos", "pictures", "rgb"}
NOT_PHOTOS = {"annotations", "depth", "gt", "label", "labels", "mask", "masks", "seg", "thumbnails"}
DEPTH = 3
COCO_KEYS = re.compile(rb'"(images|annotations|categories)"')
SAMPLES = 40
NAME_THEM = "Name one file for each split with --train, --val and --test."


@dataclass
class Split:
    annotations: Annotations
    images: Path
    keep_folders: int | None = None  # of each name, if the images were found by the ends of those


def _walk(root: Path) -> Iterator[tuple[Path, list[str]]]:
    for folder, inner, files in os.walk(root, followlinks=True):
        is_deepest = len(Path(folder).relative_to(root).parts) >= DEPTH
        skipped = ("work_dirs", "__MACOSX", OWN_FOLDER)
        inner[:] = sorted(
            n for n in inner if not (is_deepest or n[0] == "." or n.endswith(skipped))
        )
        yield Path(folder), sorted(name for name in files if name[0] != ".")


def _split_of(path: Path, root: Path) -> str | None:
    """By the innermost name that says."""
    parts = path.relative_to(root).parts if path.is_relative_to(root) else path.parts[-2:]
    for part in reversed(parts):
        words = re.findall("[a-z]+", part.lower())
        if named := [split for split, its in WORDS.items() if set(its) & set(words)]:
            return named[0]
    return None


@collector_paused()
def _read_if_boxes(file: Path) -> Annotations | str:
    """The annotations, or why the file is no set of boxes. A set of boxes with faults raises."""
    try:
        content = load_json(file)
    except InputError:
        if file.is_file() and os.access(file, os.R_OK):
            with file.open("rb") as stream:
                if COCO_KEYS.search(stream.read(1 << 20)):
                    raise
        return "not readable as JSON"
    if not (isinstance(content, dict) and "images" in content):
        return "with no 'images'"
    entries = content.get("annotations")
    if not (isinstance(entries, list) and entries):
        return "with no 'annotations'"
    if not any(isinstance(entry, dict) and entry.get("bbox") for entry in entries):
        return "whose annotations have no 'bbox'"
    if all(isinstance(entry, dict) and entry.get("score", 1) != 1 for entry in entries):
        return "whose boxes have scores, as detections do (to use one, give it as --train or --val)"
    return parse_annotations(str(file), content)


def _find_files(root: Path) -> dict[str, Annotations]:
    files = [
        folder / name
        for folder, names in _walk(root)
        for name in names
        if name.lower().endswith(".json") and not name.startswith(OTHER_TASKS)
    ]
    found: dict[str | None, list[Annotations]] = defaultdict(list)
    others: dict[str, list[Path]] = defaultdict(list)
    problems = []
    for file in files:
        try:
            read = _read_if_boxes(file)
        except InputError as error:
            problems.append(str(error))
            continue
        if isinstance(read, str):
            others[read].append(file.relative_to(root))
        else:
            found[_split_of(file, root)].append(read)
    if problems:
        raise InputError("\n".join(problems))
    notes = [
        f"Passed over {counted(len(paths), 'file')} {reason}: {some(paths)}."
        for reason, paths in others.items()
    ]
    if not found:
        raise InputError.of_all(f"{root} has no file of boxes in COCO's format.", notes)
    passed_over = {_split_of(root / path, root) for paths in others.values() for path in paths}
    if "train" in passed_over and not found.keys() & {"train", None}:
        raise InputError.of_all(f"{root} has no training file of boxes. {NAME_THEM}", notes)
    splits = _by_split(found)
    splits["train"].notes += notes
    return splits


def _by_split(found: Mapping[str | None, list[Annotations]]) -> dict[str, Annotations]:
    every = [annotations for each in found.values() for annotations in each]
    if len(every) == 1:
        return {"train": every[0]}
    if "train" not in found or None in found or len(every) > len(found):
        paths = some([annotations.path for annotations in every], 10)
        raise InputError(f"Cannot tell which split each of these is: {paths}. {NAME_THEM}")
    return {split: found[split][0] for split in WORDS if split in found}


def _fitness(folder: Path, file: Path, root: Path) -> tuple[int, ...]:
    """How well a folder's name and place suit the file's images. Masks often share their names."""
    inner = folder.relative_to(root).parts if folder.is_relative_to(root) else (folder.name,)
    words = set(re.findall("[a-z]+", " ".join(inner).lower()))
    split, wanted = _split_of(folder, root), _split_of(file, root)
    is_photos = not words & NOT_PHOTOS
    is_named = bool(words & PHOTOS) or (len(inner) == 1 and split is not None)
    is_usual = is_photos and (is_named or folder == file.parent)
    nearness = len(os.path.commonpath([folder, file])) if is_usual else 0
    return split in (wanted, None), is_usual, is_photos, split == wanted, nearness


def _best_folder(file: Path, names: list[str], root: Path, folders: list[Path]) -> Path | None:
    found = {
        folder: paths
        for folder in folders
        if (paths := [p for name in names if (p := Path(locate(str(folder), name))).is_file()])
    }
    most = max(map(len, found.values()), default=0)
    ranks = {
        folder: (*_fitness(paths[0].parent, file, root), 2 * len(paths) > most)
        for folder, paths in found.items()
    }
    best = [folder for folder, rank in ranks.items() if rank == max(ranks.values())]
    if len({found[folder][0].resolve() for folder in best}) > 1:
        raise InputError(
            f"The images of {file} could be those in {some(best)}. Name the folder with "
            "--images, or with --train-images and its kin."
        )
    return best[0] if best else None


def _find_images(annotations: Annotations, root: Path, folders: list[Path]) -> Split:
    file = Path(annotations.path)
    sample = [p.file for p in annotations.images[:: len(annotations.images) // SAMPLES + 1]]
    if all(Path(name).is_absolute() and Path(name).exists() for name in sample):
        return Split(annotations, folders[0])
    if folder := _best_folder(file, sample, root, folders):
        return Split(annotations, folder)
    # The names may be paths on another machine, of which only the end is left.
    for kept in reversed(range(max(name.count("/") for name in sample))):
        if folder := _best_folder(file, [tail(name, kept) for name in sample], root, folders):
            annotations.notes.append(
                f"Found the images by the ends of their paths: {sample[0]} is not there."
            )
            drop_folders(annotations, kept)
            return Split(annotations, folder, kept)
    raise InputError(
        f"The images of {file}, such as {some(sample, 2)}, are not in {folders[0]} or below it. "
        "Name their folder with --images, or with --train-images and its kin."
    )


def find_splits(
    root: Path, files: Mapping[str, Path], images: Mapping[str, Path]
) -> dict[str, Split]:
    """`files` and `images` are what the user named, by split. All paths are absolute."""
    if not root.is_dir():
        raise InputError(f"{root} is not a folder.")
    if files and "train" not in files:
        raise InputError("--val and --test need --train too.")
    found = {split: read_annotations(file) for split, file in files.items()} or _find_files(root)
    folders = [folder for folder, _ in _walk(root)]
    return {
        split: _find_images(annotations, root, [images[split]] if split in images else folders)
        for split, annotations in found.items()
    }
