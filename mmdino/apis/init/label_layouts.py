"""Find the splits of an export that has a label file for each image."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from mmdino.apis.init.photo_folders import ambiguous, fitness, not_found
from mmdino.data.formats import manifests
from mmdino.data.formats.files import (
    WORDS,
    files_in,
    head,
    split_named,
    split_of,
    stem_of,
    suffix_of,
    walk,
)
from mmdino.data.formats.kinds import FORMATS, YOLO, Format
from mmdino.data.formats.manifests import Manifest, is_manifest
from mmdino.data.formats.pairing import plain, twin_folder
from mmdino.data.formats.source import Source, format_of
from mmdino.data.formats.subsets import devkit_labels, is_image_list
from mmdino.data.image_files import IMAGE_SUFFIXES
from mmdino.errors import InputError, some

DEPTH = 3
USUAL_MANIFESTS = ("data.yaml", "dataset.yaml")
NAME_THEM = "Name one for each split with --train, --val and --test."


def _common(paths: Iterable[Path]) -> Path:
    return Path(os.path.commonpath(list(paths)))


def _lists_by_split(lists: Iterable[Path]) -> dict[str, Path]:
    """The devkit's trainval.txt is train.txt and val.txt together."""
    named = {file.stem.lower(): file for file in lists if head(file).strip()}
    found = {
        split: named[word]
        for split, words in WORDS.items()
        for word in reversed(words)
        if word in named
    }
    if "trainval" in named and not (found["train"] != named["trainval"] and "val" in found):
        found["train"] = named["trainval"]
        found.pop("val", None)
    return found if "train" in found else {}


class LabelFinder:
    """`images` has the folders that the user named, by split. All paths are absolute."""

    def __init__(self, root: Path, images: Mapping[str, Path], wanted: str | None) -> None:
        self.root, self.images, self.wanted = root, images, wanted
        self.notes: list[str] = []

    @cached_property
    def listing(self) -> dict[Path, list[str]]:
        return dict(walk(self.root, DEPTH))

    def folders(self) -> dict[str, list[Path]]:
        """Those that have label files, for each format that has any."""
        found = {
            name: [folder for folder, names in self.listing.items() if kind.is_among(folder, names)]
            for name, kind in FORMATS.items()
        }
        return {name: folders for name, folders in found.items() if folders}

    def manifest(self) -> Path | None:
        """The outermost that lists training images."""
        files = [
            folder / name
            for folder, names in self.listing.items()
            for name in names
            if suffix_of(name) in manifests.SUFFIXES and is_manifest(folder / name)
            if Manifest(folder / name).content.keys() & WORDS["train"]
        ]
        ranks = {
            file: (len(file.parts), file.name not in USUAL_MANIFESTS, file.suffix == ".data")
            for file in files
        }
        best = [file for file in files if ranks[file] == min(ranks.values())]
        if len(best) > 1:
            raise InputError(
                f"{some(best)} each describe a data set. Name one in {self.root}'s place."
            )
        return best[0] if best else None

    def find(self, folders: Mapping[str, list[Path]]) -> dict[str, Source]:
        """Empty if there are no such labels."""
        names = [name for name in folders if self.wanted in (None, name)]
        may_be_yolo = YOLO.name in names or (not names and self.wanted in (None, YOLO.name))
        if may_be_yolo and (manifest := self.manifest()):
            return self.of_manifest(manifest)
        if len(names) > 1:
            places = some([f"{name} in {folders[name][0]}" for name in names])
            raise InputError(
                f"There are labels in several formats: {places}. Give one as --format."
            )
        if not names:
            return {}
        kind, found = FORMATS[names[0]], folders[names[0]]
        paths = self._lists(kind, found) or self._folders_by_split(found)
        sources = self.of_paths(paths, kind)
        return sources if len(sources) > 1 else self._split_by_images(sources["train"])

    def of_manifest(self, file: Path) -> dict[str, Source]:
        manifest, sources = Manifest(file), {}
        for split in WORDS:
            home = self.images.get(split, file.parent)
            entries = manifest.subsets(home).get(split, [])
            if split == "train" or any(map(_has_content, entries)):
                sources[split] = Source(file, home, subset=split)
            elif entries:
                self.notes.append(f"Found nothing where {file.name} has {split}: {some(entries)}.")
        return sources

    def of_paths(self, paths: Mapping[str, Path], kind: Format | None = None) -> dict[str, Source]:
        """From a folder, a list or a data.yaml for each split."""
        sources = {split: self._source(split, path, kind) for split, path in paths.items()}
        for split, source in sources.items():
            others = (other.images for name, other in sources.items() if name != split)
            # The other split's images have no label files here, and are not background.
            if source.path.is_dir() and any(x.is_relative_to(source.images) for x in others):
                sources[split] = replace(source, background=False)
        return sources

    def _lists(self, kind: Format, folders: list[Path]) -> dict[str, Path]:
        places = dict.fromkeys(
            twin
            for folder in folders
            for above in (folder, folder.parent)
            if (twin := twin_folder(above, ["annotations", "labels"], ["ImageSets"])) != above
        )
        found = [
            _lists_by_split(
                f for f in files_in(main) if devkit_labels(f) and suffix_of(f.name) == ".txt"
            )
            for place in places
            for main in [place / "Main" if (place / "Main").is_dir() else place]
        ]
        if kind is YOLO and not any(found):
            words = {f"{word}.txt" for its in WORDS.values() for word in its}
            found = [
                _lists_by_split(
                    f for n in names if n.lower() in words and is_image_list(f := folder / n)
                )
                for folder, names in self.listing.items()
            ]
        if len(found := [lists for lists in found if lists]) > 1:
            firsts = some([lists["train"] for lists in found])
            raise InputError(f"There are several lists of training images: {firsts}. {NAME_THEM}")
        return found[0] if found else {}

    def _folders_by_split(self, folders: list[Path]) -> dict[str, Path]:
        groups = defaultdict(list)
        for folder in folders:
            groups[split_of(folder, self.root)].append(folder)
        tops = {split: _common(group) for split, group in groups.items()}
        if len(tops) == 1:
            return {"train": next(iter(tops.values()))}
        if "train" not in tops or any(not s or split_of(tops[s], self.root) != s for s in tops):
            raise InputError(
                f"Cannot tell which split each of these is: {some(folders, 10)}. {NAME_THEM}"
            )
        return {split: tops[split] for split in WORDS if split in tops}

    def _split_by_images(self, whole: Source) -> dict[str, Source]:
        """One folder may hold the labels of images/train and of images/val."""
        inner = [f for f, _ in walk(whole.images, 1) if f != whole.images and split_named(f.name)]
        by_split = {split_named(folder.name): folder for folder in inner}
        is_apart = whole.path.is_dir() and whole.path != whole.images
        if not (is_apart and "train" in by_split and len(by_split) == len(inner) > 1):
            return {"train": whole}
        self.notes.append("The splits share their labels, so each finds no image for the others'.")
        return {s: replace(whole, images=by_split[s]) for s in WORDS if s in by_split}

    def _source(self, split: str, path: Path, kind: Format | None) -> Source:
        named = self.images.get(split)
        if not path.exists():
            raise InputError(f"{path} is not there.")
        if path.is_file() and suffix_of(path.name) in manifests.SUFFIXES:
            return Source(path, named or path.parent, subset=split)
        labels = path if path.is_dir() else devkit_labels(path)
        if labels is None:
            home = self.root if path.is_relative_to(self.root) else path.parent
            return Source(path, named or home)
        kind = kind or FORMATS.get(self.wanted or "") or format_of(labels)
        if named and split_named(path.name) == split and (named / path.name).is_dir():
            named /= path.name  # as in labels/train, with --images for all the splits
        return Source(path, named or self._images_of(labels, kind), kind.name)

    def _images_of(self, labels: Path, kind: Format) -> Path:
        """By those of its first folder of label files. The others are taken to lie alike."""
        inner = dict(walk(labels))
        first = next((f for f, names in inner.items() if kind.is_among(f, names)), labels)
        files = [name for name in inner[first] if suffix_of(name) == kind.suffix]
        stems = {plain(stem_of(name)).casefold() for name in files}
        twin = twin_folder(first, ["labels", "annotations"], ["images", "JPEGImages"])
        held = {
            folder: found
            for folder, names in (self.listing | inner | dict(walk(twin, 0))).items()
            if (found := stems & _image_names(names))
        }
        if not held and _image_names(inner[first] + [f.name for f in files_in(twin)]):
            held = {twin: stems}  # the files may name their images inside
        if not held:
            raise not_found(labels, [stem_of(name) for name in files], self.root)
        ranks = {
            folder: (folder == twin != first, *fitness(folder, first / files[0], self.root))
            for folder in held
        }
        highest = max(ranks.values())
        best = [folder for folder, rank in ranks.items() if rank == highest]
        if sum(len(held[f]) for f in best) > len(set().union(*(held[f] for f in best))):
            raise ambiguous(labels, best)
        images, depth = _common(best), len(first.relative_to(labels).parts)
        tops = [images, *images.parents[:depth]]
        return [top for top in tops if top.is_relative_to(_common([images, labels]))][-1]


def _image_names(files: Iterable[str]) -> set[str]:
    names = [plain(name).casefold() for name in files if suffix_of(name) in IMAGE_SUFFIXES]
    return {*names, *map(stem_of, names)}


def _has_content(entry: Path) -> bool:
    return any(names for _, names in walk(entry)) or bool(head(entry).strip())
