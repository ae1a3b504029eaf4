"""Fit annotations to the image files that they name. The data set and `init` do it alike."""

import os
from pathlib import Path
from unicodedata import normalize
from urllib.parse import unquote

from mmdino.data.annotations import Annotations, ImageInfo
from mmdino.data.box_checks import wrong_box_format
from mmdino.data.image_checks import Expected, check_images, upright_size
from mmdino.errors import InputError

# A file with one of these is meant as an image, so it is a failure if it cannot be read.
IMAGE_SUFFIXES = frozenset(
    """
    .arw .avif .bmp .cr2 .cr3 .dcm .dng .exr .gif .hdr .heic .heif .j2k .jfif .jp2 .jpe .jpeg .jpg
    .jxl .nef .pam .pbm .pfm .pgm .png .pnm .ppm .tga .tif .tiff .webp
    """.split()  # noqa: SIM905
)


def locate(folder: str, name: str) -> str:
    """Tools write a name with a URL's escapes, and macOS an accent as a letter of its own."""
    path = os.path.join(folder, name)  # noqa: PTH118  (may be a URL)
    if (name.isascii() and "%" not in name) or "://" in path:
        return path
    forms = [normalize(form, text) for text in (name, unquote(name)) for form in ("NFC", "NFD")]
    paths = (path, *(str(Path(folder, form)) for form in forms))
    return next(filter(os.path.exists, paths), path)


def path_of(image: ImageInfo, folder: str) -> str:
    return locate(folder, image.file)


def tail(name: str, folders: int) -> str:
    return "/".join(name.lstrip("/").split("/")[-folders - 1 :])


def drop_folders(annotations: Annotations, kept: int) -> None:
    """All but the last `kept` of each name. Label Studio can write the paths of its own server."""
    images = [image._replace(file=tail(image.file, kept)) for image in annotations.images]
    if len({image.file for image in images}) < len(images):
        raise InputError(
            f"{annotations.path} has images of one name in several folders, so they cannot be "
            "found without those folders."
        )
    annotations.images = images


def check_files(annotations: Annotations, folder: str, skip_bad: bool) -> list[str]:
    """The images' problems. With `skip_bad` there are none, as those images are left out."""
    expected = [Expected(path_of(p, folder), p.size) for p in annotations.images]
    findings = check_images(expected)
    annotations.notes += findings.warnings
    if not skip_bad:
        return findings.problems
    annotations.notes += [f"Left out {problem}" for problem in findings.problems]
    pairs = zip(annotations.images, expected, strict=True)
    annotations.images = [image for image, file in pairs if file.path not in findings.bad]
    return []


def fill_in_sizes(annotations: Annotations, folder: str) -> None:
    """Read the sizes that the file omits, without which a wrong box format could not be seen."""
    if all(image.size for image in annotations.images):
        return
    annotations.images = [
        p._replace(size=p.size or upright_size(path_of(p, folder))) for p in annotations.images
    ]
    if problems := wrong_box_format(annotations.images):
        raise InputError.of_all(f"{annotations.path} cannot be used:", problems)
