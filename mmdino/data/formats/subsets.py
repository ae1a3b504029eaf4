"""The images of a split and their label files, from a folder, a list or a data.yaml."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from mmdino.data.formats.files import (
    files_in,
    head,
    read_lines,
    split_named,
    stem_of,
    suffix_of,
)
from mmdino.data.formats.kinds import YOLO, Format
from mmdino.data.formats.moved_paths import find_paths
from mmdino.data.formats.pairing import (
    IMAGE_FOLDERS,
    LABEL_FOLDERS,
    Pairing,
    last_name,
    pair_up,
    plain,
    twin_folder,
)
from mmdino.data.image_files import IMAGE_SUFFIXES
from mmdino.errors import InputError, counted, some


def is_image_list(file: Path) -> bool:
    first = head(file).lstrip().splitlines()[:1]
    return any(suffix_of(line.decode("latin-1").strip()) in IMAGE_SUFFIXES for line in first)


def devkit_labels(listing: Path) -> Path | None:
    """The folder of label files that a list in ImageSets chooses from."""
    for folder in listing.parents[:2]:
        if folder.name.lower() == "imagesets":
            twin = twin_folder(folder, ["imagesets"], reversed(LABEL_FOLDERS))
            return None if twin == folder else twin
    return None


def _bare(entry: str) -> str:
    """A list may give an image's name with its suffix or without."""
    return plain(stem_of(entry) if suffix_of(entry) in IMAGE_SUFFIXES else entry)


class Subset:
    """Gathers a split. `images` is the folder that its images are in, or below."""

    def __init__(self, kind: Format, images: Path) -> None:
        self.kind, self.images = kind, images
        self.found, self.notes = Pairing(), list[str]()

    def add_folder(self, labels: Path, images: Path) -> None:
        self._take(pair_up(labels, images, self.kind))

    def add_entry(self, entry: Path) -> None:
        """One of a data.yaml: a folder of images, or a list of them."""
        if entry.is_dir():
            self.add_folder(twin_folder(entry, IMAGE_FOLDERS, ["labels"]), entry)
        else:
            self.add_paths(entry)

    def add_paths(self, listing: Path) -> None:
        """Darknet's list: the path of an image on each line."""
        lines = read_lines(listing)
        if odd := [line for line in lines if suffix_of(line) not in IMAGE_SUFFIXES]:
            raise InputError(f"{listing} must list images, one to a line, but has {some(odd, 3)}.")
        by_folder = defaultdict(list)
        for path in find_paths(lines, [listing.parent, self.images], listing.parents[1:3]):
            by_folder[path[: -len(Path(path).name)]].append(path)
        others: list[str] = []
        for name, paths in by_folder.items():
            folder, present = Path(name), Pairing()
            if folder.is_dir():
                labels = twin_folder(folder, IMAGE_FOLDERS, ["labels"])
                present = pair_up(labels, folder, YOLO, depth=0)
            others += self._choose(present, paths, last_name)
        self._note_unlisted(listing, others)

    def add_names(self, listing: Path, labels: Path) -> None:
        """The devkit's list: the name of an image on each line."""
        present = pair_up(labels, self.images, self.kind)
        entries = list(map(_bare, read_lines(listing)))
        has_folders = any("/" in entry for entry in entries)

        def name_of(path: str) -> str:
            inner = path.removeprefix(f"{self.images}/")
            return stem_of(plain(inner) if has_folders else last_name(inner))

        paths = [f"{self.images}/{entry}.jpg" for entry in entries]  # as a missing one is shown
        self._note_unlisted(listing, self._choose(present, paths, name_of))

    def _choose(
        self, present: Pairing, paths: Sequence[str], key: Callable[[str], str]
    ) -> list[str]:
        """Take the listed images, there or not. Returns the labelled ones that are not listed."""
        on_disk: dict[str, str] = {}
        for path, label in present.labels.items():
            if label or key(path) not in on_disk:
                on_disk[key(path)] = path
        chosen = [on_disk.get(key(path), path) for path in paths]
        self._take(Pairing({p: present.labels.get(p) for p in chosen}, present.strays))
        labels = set(map(present.labels.get, chosen))
        self.found.renamed += [label for label in present.renamed if label in labels]
        return [path for path, label in present.labels.items() if label and label not in labels]

    def _take(self, more: Pairing) -> None:
        self.found.labels |= more.labels
        self.found.strays += more.strays
        self.found.renamed += more.renamed

    def _note_unlisted(self, listing: Path, others: Sequence[str]) -> None:
        """Images that were labelled after the lists were made would otherwise go unnoticed."""
        if not others:
            return
        lists = [
            file
            for file in files_in(listing.parent)
            if suffix_of(file.name) == ".txt" and file != listing and split_named(file.stem)
            if file.stem.lower() != "trainval" and (devkit_labels(file) or is_image_list(file))
        ]
        listed = {last_name(_bare(line)) for file in lists for line in read_lines(file)}
        if new := [name for name in map(last_name, others) if stem_of(name) not in listed]:
            self.notes.append(
                f"Left out {counted(len(new), 'labelled image')} that no list beside "
                f"{listing.name} has: {some(new)}."
            )
