"""Find the splits of an export, as its tool lays them out, in COCO's format or another."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmdino.apis.init.label_layouts import LabelFinder
from mmdino.apis.init.photo_folders import ambiguous, fitness, not_found
from mmdino.data.annotations import Annotations
from mmdino.data.formats import manifests
from mmdino.data.formats.files import WORDS, head, split_of, suffix_of
from mmdino.data.formats.kinds import FORMATS, LABELME, YOLO
from mmdino.data.formats.source import Source, is_source
from mmdino.data.image_files import drop_folders, locate, tail
from mmdino.data.reader import collector_paused, load_json, parse_annotations, read_annotations
from mmdino.errors import InputError, counted, some

OTHER_TASKS = ("captions_", "person_keypoints_", "image_info_", "stuff_", "panoptic_")
COCO_KEYS = re.compile(rb'"(images|annotations|categories)"')
SAMPLES = 40
NAME_THEM = "Name one file for each split with --train, --val and --test."


@dataclass
class Split:
    annotations: Annotations
    images: Path
    keep_folders: int | None = None  # of each name, if the images were found by the ends of those
    labels: dict[str, Any] | None = None  # the data set's option, unless the format is COCO's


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


def _may_be_coco(file: Path) -> bool:
    return not LABELME.sign.search(start := head(file)) or bool(COCO_KEYS.search(start))


def _find_files(
    root: Path, listing: Mapping[Path, list[str]]
) -> tuple[dict[str, Annotations], list[str]]:
    """The COCO-format files by split, and notes on the other JSON files."""
    files = [
        folder / name
        for folder, names in listing.items()
        for name in names
        if name.lower().endswith(".json") and not name.startswith(OTHER_TASKS)
        if _may_be_coco(folder / name)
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
            found[split_of(file, root)].append(read)
    if problems:
        raise InputError("\n".join(problems))
    notes = [
        f"Passed over {counted(len(paths), 'file')} {reason}: {some(paths)}."
        for reason, paths in others.items()
    ]
    if not found:
        return {}, notes
    passed_over = {split_of(root / path, root) for paths in others.values() for path in paths}
    if "train" in passed_over and not found.keys() & {"train", None}:
        raise InputError.of_all(f"{root} has no training file of boxes. {NAME_THEM}", notes)
    return _by_split(found), notes


def _by_split(found: Mapping[str | None, list[Annotations]]) -> dict[str, Annotations]:
    every = [annotations for each in found.values() for annotations in each]
    if len(every) == 1:
        return {"train": every[0]}
    if "train" not in found or None in found or len(every) > len(found):
        paths = some([annotations.path for annotations in every], 10)
        raise InputError(f"Cannot tell which split each of these is: {paths}. {NAME_THEM}")
    return {split: found[split][0] for split in WORDS if split in found}


def _best_folder(file: Path, names: list[str], root: Path, folders: list[Path]) -> Path | None:
    found = {
        folder: paths
        for folder in folders
        if (paths := [p for name in names if (p := Path(locate(str(folder), name))).is_file()])
    }
    most = max(map(len, found.values()), default=0)
    ranks = {
        folder: (*fitness(paths[0].parent, file, root), 2 * len(paths) > most)
        for folder, paths in found.items()
    }
    best = [folder for folder, rank in ranks.items() if rank == max(ranks.values())]
    if len({found[folder][0].resolve() for folder in best}) > 1:
        raise ambiguous(file, best)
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
    raise not_found(file, sample, folders[0])


def _read(source: Source) -> Split:
    annotations = read_annotations(source.path, None, source.images, source.options())
    return Split(annotations, source.images, labels=source.options())


def _search(finder: LabelFinder) -> Mapping[str, Annotations | Source]:
    """COCO's format goes first, and a data.yaml second."""
    root, wanted, folders = finder.root, finder.wanted, finder.folders()
    files, notes = _find_files(root, finder.listing) if wanted in (None, "coco") else ({}, [])
    sources = {} if files else finder.find(folders)
    if not (files or sources):
        titles = {"coco": "COCO"} | {name: kind.title for name, kind in FORMATS.items()}
        zips = [name for name in finder.listing.get(root, ()) if suffix_of(name) == ".zip"]
        raise InputError.of_all(
            f"{root} has no file of boxes in the format of "
            f"{titles[wanted] if wanted else 'any of ' + some(titles.values())}.",
            notes + [f"To read a zip, name it in the folder's place: {some(zips)}."] * bool(zips),
        )
    used = (sources["train"].format or YOLO.name) if sources else None
    finder.notes += notes if files else []
    finder.notes += [
        f"Passed over the {FORMATS[name].title} labels in {some(places, 3)}. For those, give "
        f"--format {name}."
        for name, places in folders.items()
        if name != used and not wanted
    ]
    return files or sources


def find_splits(
    data: Path, files: Mapping[str, Path], images: Mapping[str, Path], wanted: str | None = None
) -> dict[str, Split]:
    """All paths are absolute.

    Args:
        data: A folder, or a data.yaml.
        files: The annotations that the user named, by split.
        images: The folders of images that the user named.
        wanted: The format to look for, "coco" or one of `FORMATS`.
    """
    is_manifest = data.is_file() and suffix_of(data.name) in manifests.SUFFIXES
    if not (is_manifest or data.is_dir()):
        raise InputError(f"{data} is not a folder, a data.yaml or a zip.")
    if files and "train" not in files:
        raise InputError("--val and --test need --train too.")
    finder = LabelFinder(data.parent if is_manifest else data, images, wanted)
    found: Mapping[str, Annotations | Source]
    if files:
        sources = finder.of_paths({s: path for s, path in files.items() if is_source(path)})
        found = {s: sources.get(s) or read_annotations(path) for s, path in files.items()}
    else:
        found = finder.of_manifest(data) if is_manifest else _search(finder)
    splits = {
        split: _read(each)
        if isinstance(each, Source)
        else _find_images(
            each, finder.root, [images[split]] if split in images else [*finder.listing]
        )
        for split, each in found.items()
    }
    splits["train"].annotations.notes += finder.notes
    return splits
