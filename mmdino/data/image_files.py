"""Fit annotations to the image files that they name. The data set and `init` do it alike."""

import os
from pathlib import PurePosixPath

from mmdino.data.annotations import Annotations, Picture
from mmdino.data.box_checks import wrong_box_format
from mmdino.data.image_checks import Expected, check_images, upright_size
from mmdino.errors import InputError


def path_of(picture: Picture, folder: str) -> str:
    return os.path.join(folder, picture.file)  # noqa: PTH118  (may be a URL)


def drop_folders(annotations: Annotations) -> None:
    """Label Studio can write the paths of its own server."""
    pictures = [p._replace(file=PurePosixPath(p.file).name) for p in annotations.pictures]
    if len({picture.file for picture in pictures}) < len(pictures):
        raise InputError(
            f"{annotations.path} has images of one name in several folders, so they cannot be "
            "found by their names alone."
        )
    annotations.pictures = pictures


def check_files(annotations: Annotations, folder: str, skip_bad: bool) -> list[str]:
    """The images' problems. With `skip_bad` there are none, as those images are left out."""
    expected = [Expected(path_of(p, folder), p.size) for p in annotations.pictures]
    findings = check_images(expected)
    annotations.notes += findings.warnings
    if not skip_bad:
        return findings.problems
    annotations.notes += [f"Left out {problem}" for problem in findings.problems]
    pairs = zip(annotations.pictures, expected, strict=True)
    annotations.pictures = [picture for picture, file in pairs if file.path not in findings.bad]
    return []


def fill_in_sizes(annotations: Annotations, folder: str) -> None:
    """Read the sizes that the file omits, without which a wrong box format could not be seen."""
    if all(picture.size for picture in annotations.pictures):
        return
    annotations.pictures = [
        p._replace(size=p.size or upright_size(path_of(p, folder))) for p in annotations.pictures
    ]
    if problems := wrong_box_format(annotations.pictures):
        raise InputError.of_all(f"{annotations.path} cannot be used:", problems)
