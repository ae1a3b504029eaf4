"""The images and videos among the paths that a user names. No file is passed over in silence."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import ImageSequence

from mmdino.apis.detect.images import Source, is_video
from mmdino.data import decoding
from mmdino.data.image_files import IMAGE_SUFFIXES
from mmdino.errors import InputError, some

TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
SUBFILE_TYPE, PREVIEW_OR_MASK = 254, 0b101  # a TIFF tag, and its bits for what is not a page


class Entry(NamedTuple):
    path: Path
    name: Path  # within the folder that was given


@dataclass
class Listing:
    images: list[Entry] = field(default_factory=list)
    videos: list[Entry] = field(default_factory=list)
    skipped: dict[Path, str] = field(default_factory=dict)  # each with the reason
    failed: dict[Path, str] = field(default_factory=dict)

    def search(self, folder: Path, name: Path, seen: dict[Path, str]) -> None:
        """`seen` has each real folder that is not to be entered, with the reason."""
        if (real := folder.resolve()) in seen:
            self.skipped[folder] = seen[real]
            return
        seen[real] = f"the same folder as {folder}"
        for path in sorted(folder.iterdir()):
            try:
                if path.name.startswith("."):  # such as macOS's ._photo.jpg
                    self.skipped[path] = "hidden"
                elif path.is_dir():
                    self.search(path, name / path.name, seen)
                elif path.is_file() and _is_image(path):
                    self.images.append(Entry(path, name / path.name))
                elif path.is_file() and is_video(path):
                    self.videos.append(Entry(path, name / path.name))
                elif path.exists():
                    self.skipped[path] = "not an image"
                else:
                    self.failed[path] = f"{path} is a link to {path.readlink()}, which is missing."
            except OSError as error:
                self.failed[path] = f"{path} cannot be opened: {error.strerror}."


def _is_image(path: Path) -> bool:
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return True
    with path.open("rb") as file:
        return decoding.open_image(file) is not None


def list_images(paths: Sequence[Path], outputs: Path) -> Listing:
    """Follows links. `outputs` holds earlier runs' pictures, and is searched only if named."""
    listing = Listing()
    for path in paths:
        if path.is_dir():
            seen = {outputs.resolve(): "earlier results"}
            seen.pop(path.resolve(), None)
            images, videos = len(listing.images), len(listing.videos)
            listing.search(path, Path(), seen)
            # A phone keeps a clip beside each photo, and one video may take longer than all photos.
            if len(listing.images) > images:
                named = (entry.path for entry in listing.videos[videos:])
                listing.skipped |= dict.fromkeys(named, "a video among images; name it apart")
                del listing.videos[videos:]
        elif path.exists():
            kind = listing.videos if is_video(path) else listing.images
            kind.append(Entry(path, Path(path.name)))
        else:
            raise InputError(f"{path} does not exist.")
    for entry in listing.videos:
        listing.skipped.pop(entry.path, None)
    if not (listing.images or listing.videos):
        others = some([*listing.skipped, *listing.failed])
        raise InputError(
            f"There are no images in {some(paths)}{f', only {others}' * bool(others)}."
        )
    return listing


def pages(path: Path) -> Iterator[tuple[int | None, Source]]:
    """Each page of a TIFF or frame of an animation, from 1; any other file whole, with None."""
    with path.open("rb") as file:
        is_tiff = file.read(4) in TIFF_STARTS
        image = decoding.open_image(file)
        # A phone's JPEG may hold a depth map too, and a Photoshop file holds layers.
        has_pages = image is not None and image.format in ("TIFF", "GIF", "PNG", "WEBP", "AVIF")
        is_many = has_pages and getattr(image, "is_animated", False)
        if is_tiff and (image is None or (is_many and _is_deep_colour(image))):
            yield from _pages_by_opencv(path)
        elif is_many:
            frames = ImageSequence.Iterator(image)
            kept = [n for n, frame in enumerate(frames) if not (n and is_tiff and _is_extra(frame))]
            yield (1 if len(kept) > 1 else None), path
            for number, index in enumerate(kept[1:], 2):
                image.seek(index)
                yield number, image
        else:
            yield None, path


def _is_extra(page: object) -> bool:
    return bool(getattr(page, "tag_v2", {}).get(SUBFILE_TYPE, 0) & PREVIEW_OR_MASK)


def _is_deep_colour(image: object) -> bool:
    header = decoding.Header.of(image)
    return bool(header.deep) and header.encoding[0].startswith("RGB")


def _pages_by_opencv(path: Path) -> Iterator[tuple[int | None, Source]]:
    """Pillow would keep only the upper bits of deep colour, or not open the file."""
    _, stack = cv2.imdecodemulti(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    yield (1 if len(stack) > 1 else None), path
    for number, page in enumerate(stack[1:], 2):
        yield number, decoding.swap_red_and_blue(page[..., :3] if page.ndim == 3 else page)
