"""Find the splits of an export, as Roboflow, CVAT, Label Studio and COCO itself lay them out."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from mmdino.data.annotations import Annotations
from mmdino.data.reader import NotCocoError, read_annotations
from mmdino.errors import InputError, some

OWN_FOLDER = "_mmdino"  # the ending of the folder that `init` writes beside a config
WORDS = {
    "train": ("train", "training", "trainval"),
    "val": ("val", "valid", "validation"),
    "test": ("test", "testing"),
}
OTHER_TASKS = ("captions_", "person_keypoints_", "image_info_", "stuff_", "panoptic_")
DEPTH = 3
MOST_FILES = 200
SAMPLES = 40
NAME_THEM = "Name the files with --train, --val and --test."


@dataclass
class Split:
    annotations: Annotations
    images: Path
    edited: bool = False  # so that the config needs a file of its own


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


def _find_files(root: Path) -> dict[str, Annotations]:
    files = [
        folder / name
        for folder, names in _walk(root)
        for name in names
        if name.lower().endswith(".json") and not name.startswith(OTHER_TASKS)
    ]
    if len(files) > MOST_FILES:
        raise InputError(
            f"{root} has {len(files):,} JSON files, and COCO has one a split. {NAME_THEM}"
        )
    found: dict[str | None, list[Annotations]] = defaultdict(list)
    problems, others = [], []
    for file in files:
        try:
            found[_split_of(file, root)].append(read_annotations(file))
        except NotCocoError:
            others.append(file.name)
        except InputError as error:
            problems.append(str(error))
    if problems:
        raise InputError("\n".join(problems))
    every = [annotations for each in found.values() for annotations in each]
    if not every:
        seen = f" These are in another: {some(others)}." if others else ""
        raise InputError(f"{root} has no annotation file in COCO's format.{seen}")
    if len(every) == 1:
        return {"train": every[0]}
    found = {split: each for split, each in found.items() if each}
    if "train" not in found or None in found or len(every) > len(found):
        paths = some([annotations.path for annotations in every], 10)
        raise InputError(f"Cannot tell which split each of these is: {paths}. {NAME_THEM}")
    return {split: found[split][0] for split in WORDS if split in found}


def _find_images(annotations: Annotations, root: Path, folders: list[Path]) -> Split:
    file = Path(annotations.path)
    sample = [p.file for p in annotations.pictures[:: len(annotations.pictures) // SAMPLES + 1]]
    if all(Path(name).is_absolute() and Path(name).exists() for name in sample):
        return Split(annotations, folders[0])
    # Label Studio can write the paths of its own server.
    for bare in (False, True):
        names = [PurePosixPath(name).name if bare else name for name in sample]
        ranks = {
            folder: (
                _split_of(folder / names[0], root) == _split_of(file, root),
                sum((folder / name).is_file() for name in names),
                len(os.path.commonpath([folder, file])),
            )
            for folder in folders
        }
        ranks = {folder: rank for folder, rank in ranks.items() if rank[1]}
        best = [folder for folder, rank in ranks.items() if rank == max(ranks.values())]
        if len({(folder / names[0]).resolve() for folder in best}) > 1:
            raise InputError(
                f"The images of {file} could be those in {some(best)}. Name the folder with "
                "--images, or with --train-images and its kin."
            )
        if best:
            return _by_bare_names(annotations, best[0]) if bare else Split(annotations, best[0])
    raise InputError(
        f"The images of {file}, such as {some(sample, 2)}, are not in {folders[0]} or below it. "
        "Name their folder with --images, or with --train-images and its kin."
    )


def _by_bare_names(annotations: Annotations, folder: Path) -> Split:
    pictures = [p._replace(file=PurePosixPath(p.file).name) for p in annotations.pictures]
    if len({p.file for p in pictures}) < len({p.file for p in annotations.pictures}):
        raise InputError(
            f"{annotations.path} has images of one name in several folders, "
            f"and those folders are not in {folder}."
        )
    note = f"Found the images by their names alone: {annotations.pictures[0].file} is not there."
    notes = [*annotations.notes, note]
    return Split(replace(annotations, pictures=pictures, notes=notes), folder, edited=True)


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
