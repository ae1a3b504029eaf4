"""Where a split's label files are, and how they are to be read."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from mmdino.data.formats import manifests
from mmdino.data.formats.files import normalised, suffix_of, walk
from mmdino.data.formats.kinds import FORMATS, YOLO, Format
from mmdino.data.formats.manifests import Classes, Manifest, classes_in, places_for_names
from mmdino.data.formats.pairing import LABEL_FOLDERS, twin_folder
from mmdino.data.formats.subsets import Subset, devkit_labels
from mmdino.errors import InputError, some

OPTIONS = ("format", "subset", "background")

ClassesOf = Callable[[str], Classes | None]  # the names that hold in a folder of YOLO's files


def is_source(path: str | Path) -> bool:
    """Whether it stands for label files, and is not a file in COCO's format."""
    is_named = suffix_of(str(path)) in (".txt", *manifests.SUFFIXES)
    return is_named or (bool(str(path)) and Path(path).is_dir())


def usual_images(path: Path) -> Path:
    """The folder of images that goes with any annotations, if none is named."""
    if labels := path if path.is_dir() else devkit_labels(path):
        return twin_folder(labels, LABEL_FOLDERS, ["images", "JPEGImages"])
    return path.parent


def format_of(folder: Path) -> Format:
    listing = list(walk(folder, strict=True))
    kinds = [kind for kind in FORMATS.values() if any(kind.is_among(*each) for each in listing)]
    titles = some([kind.title for kind in kinds or FORMATS.values()])
    if not kinds:
        raise InputError(f"{folder} has no label files of {titles}.")
    if len(kinds) > 1:
        raise InputError(
            f"{folder} has labels in several formats: {titles}. Give `init` a --format, or a data "
            "set `labels=dict(format=...)`."
        )
    return kinds[0]


@dataclass(frozen=True)
class Source:
    """The labels of one split.

    Args:
        path: A folder of label files, a list of images, or a data.yaml.
        images: The folder that the images are in, or below.
        format: One of `FORMATS`. By default, the only one that the folder has.
        subset: Which split of a data.yaml: train, val (the default) or test.
        background: Whether an image with no label file is used. By default it is, if it is listed
            or the format is YOLO. If the labels lie among the images, its folder must have some.
    """

    path: Path
    images: Path
    format: str | None = None
    subset: str | None = None
    background: bool | None = None

    @classmethod
    def of(
        cls, path: str | Path, images: str | Path | None, options: Mapping[str, Any] | None
    ) -> "Source":
        """`options` are a config's `labels`."""
        options, path = options or {}, normalised(path)
        if options.keys() - set(OPTIONS) or options.get("format") not in (None, *FORMATS):
            raise InputError(
                f"The labels of {path} take a format ({some(FORMATS)}), a subset and background, "
                f"and not {dict(options)}."
            )
        return cls(path, usual_images(path) if images is None else normalised(images), **options)

    def options(self) -> dict[str, Any]:
        """As a config's `labels`."""
        return {key: getattr(self, key) for key in OPTIONS if getattr(self, key) is not None}

    def gather(self) -> tuple[Subset, ClassesOf]:
        if self.path.is_file() and suffix_of(self.path.name) in manifests.SUFFIXES:
            return self._by_manifest(Manifest(self.path))
        folder = self.path if self.path.is_dir() else devkit_labels(self.path)
        kind = (FORMATS.get(self.format or "") or format_of(folder)) if folder else YOLO
        subset = Subset(kind, self.images)
        if folder == self.path:
            subset.add_folder(self.path, self.images)
        elif folder:
            subset.add_names(self.path, folder)
        else:
            subset.add_paths(self.path)
        in_place, outer = cache(classes_in), list(places_for_names(folder or self.path.parent))

        def nearest(inner: str) -> Classes | None:
            """LabelImg writes a classes.txt in each folder, and their orders may differ."""
            return next(filter(None, map(in_place, [*places_for_names(Path(inner)), *outer])), None)

        return subset, nearest

    def _by_manifest(self, manifest: Manifest) -> tuple[Subset, ClassesOf]:
        split, subset = self.subset or "val", Subset(YOLO, self.images)
        if not (entries := manifest.subsets(self.images).get(split)):
            raise InputError(f"{self.path} names no images for {split!r}.")
        if missing := [entry for entry in entries if not entry.exists()]:
            raise InputError(
                f"The {split} images of {self.path} are not there: {some(missing)}. Correct its "
                "paths, or put it in the data's folder."
            )
        for entry in entries:
            subset.add_entry(entry)
        classes = manifest.classes()
        return subset, lambda _: classes
