"""Detect in many files, so that a bad one costs only itself and nothing that was done is lost."""

import errno
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from PIL import Image
from tqdm import tqdm

from mmdino.apis.detect.detector import Detector
from mmdino.apis.detect.images import Source
from mmdino.apis.detect.listing import Entry, Listing, pages
from mmdino.apis.detect.report import RESULTS, Report
from mmdino.errors import InputError
from mmdino.utils.files import replacing

GROWTH = 1.25  # of the results between saves, so that all saves cost a few times the last
NO_SPACE = (errno.ENOSPC, errno.EDQUOT)


class Batch:
    """Writes pictures and `results.json` into `out`. Failures are added to the listing's."""

    def __init__(self, detector: Detector, listing: Listing, out: Path, explain: bool) -> None:
        self.detector, self.listing, self.out, self.explain = detector, listing, out, explain
        self.report = Report(detector.classes, detector.category_ids)
        self.done = self.saved = 0  # files, and images
        self._suffixes: dict[Path, set[str]] = defaultdict(set)
        for entry in listing.images:
            self._suffixes[entry.name.with_suffix("")].add(entry.name.suffix)

    def run(self, is_stopped: Callable[[], object]) -> None:
        self._save()
        try:
            for entry in tqdm(self.listing.images, desc="Detecting", unit="file"):
                if is_stopped():
                    break
                with self._noting(entry, None):
                    self._file(entry, is_stopped)
                self.done += 1
                if len(self.report.images) > GROWTH * self.saved:
                    self._save()
        finally:
            self._save()

    def _save(self) -> None:
        last = self.report.images[-1]["file_name"] if self.report.images else None
        rest = (entry.path for entry in self.listing.images[self.done :])
        waiting = {path: "not reached" for path in rest if path.as_posix() != last}
        self.report.write(self.out / RESULTS, self.listing.skipped | waiting | self.listing.failed)
        self.saved = len(self.report.images)

    @contextmanager
    def _noting(self, entry: Entry, page: int | None) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # whatever one image leads to, the others are still wanted
            if isinstance(error, OSError) and error.errno in NO_SPACE:
                raise
            cause = str(error).strip().partition("\n")[0]
            if not isinstance(error, InputError | OSError):
                cause = f"{type(error).__name__}: {cause}"
            if not cause.startswith(str(entry.path)) or page:
                cause = f"{entry.path}{f', page {page}' if page else ''}: {cause}"
            earlier = self.listing.failed.get(entry.path)
            self.listing.failed[entry.path] = f"{earlier} {cause}" if earlier else cause

    def _file(self, entry: Entry, is_stopped: Callable[[], object]) -> None:
        for page, source in pages(entry.path):
            if page and is_stopped():
                self.listing.failed[entry.path] = f"{entry.path} was done up to page {page - 1}."
                break
            with self._noting(entry, page):
                self._image(entry, page, source)

    def _image(self, entry: Entry, page: int | None, source: Source) -> None:
        found = self.detector(source)
        self.report.add(entry.path, page, found)
        tag = f"_page{page}" if page else ""
        if len(self._suffixes[entry.name.with_suffix("")]) > 1:
            tag = f"_{entry.name.suffix[1:]}{tag}"
        _write(found.draw(), self.out / entry.name, tag)
        if self.explain:
            _write(self.detector.explain(source), self.out / entry.name, f"{tag}_explained")


def _write(picture: Image.Image, path: Path, tag: str) -> None:
    """Images of two folders may share a name."""
    names = (f"{path.stem}{f'_{n}' if n > 1 else ''}{tag}.jpg" for n in count(1))
    target = next(free for name in names if not (free := path.with_name(name)).exists())
    try:
        with replacing(target) as file:
            picture.save(file, "JPEG", quality=90)
    except OSError as error:
        raise OSError(error.errno, f"cannot write {target}: {error.strerror or error}") from error
