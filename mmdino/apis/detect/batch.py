"""Detect in many files, so that a bad one costs only itself and nothing that was done is lost."""

import errno
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from tqdm import tqdm

from mmdino.apis.detect.background import Background
from mmdino.apis.detect.detector import Detector
from mmdino.apis.detect.images import Source
from mmdino.apis.detect.listing import Entry, Listing, pages
from mmdino.apis.detect.report import RESULTS, Report
from mmdino.apis.detect.results import DetectionResult
from mmdino.apis.drawing import DEFAULT_STYLE, Style
from mmdino.errors import InputError
from mmdino.utils.files import replacing

GROWTH = 1.25  # of the results between saves, so that all saves cost a few times the last
MUCH_SMALLER = 4  # than its own size, at which an image's small objects may be lost
NO_SPACE = (errno.ENOSPC, errno.EDQUOT)


class Output(NamedTuple):
    folder: Path
    pictures: bool = True
    explain: bool = False
    style: Style = DEFAULT_STYLE
    stride: int = 1  # of videos
    classes: Sequence[str] | None = None


class Batch:
    """Writes pictures, videos and `results.json`. Failures are added to the listing's."""

    def __init__(self, detector: Detector, listing: Listing, output: Output) -> None:
        self.detector, self.listing, self.output = detector, listing, output
        self.report = Report(detector.classes, detector.category_ids)
        self.entries = [*listing.images, *listing.videos]
        self.done = self.begun = self.saved = 0  # files, files, and images
        self.shrunk, self._noting_lock = 0, Lock()
        self._suffixes: dict[Path, set[str]] = defaultdict(set)
        for entry in self.entries:
            self._suffixes[entry.name.with_suffix("")].add(entry.name.suffix)

    def run(self, is_stopped: Callable[[], object]) -> None:
        self.is_stopped = is_stopped
        self._save()
        try:
            self._images()
            for entry in self.listing.videos:
                if is_stopped():
                    break
                with self._noting(entry, None):
                    if not self._video(entry):
                        break
                self.done = self.begun = self.done + 1
        finally:
            with closing(self.report):
                self._save()

    def _save(self) -> None:
        waiting = {entry.path: "not reached" for entry in self.entries[self.begun :]}
        with self._noting_lock:
            left_out = self.listing.skipped | waiting | self.listing.failed
        self.report.write(self.output.folder / RESULTS, left_out)
        self.saved = self.report.images

    def _add(self, entry: Entry, found: DetectionResult, **place: Any) -> None:
        self.report.add(entry.path, found, place)
        self.begun = self.done + 1
        self.shrunk += self.detector.prepare.shrinking(found.image) > MUCH_SMALLER
        if self.report.images > GROWTH * self.saved:
            self._save()

    def _note(self, entry: Entry, cause: str) -> None:
        with self._noting_lock:
            earlier = self.listing.failed.get(entry.path)
            self.listing.failed[entry.path] = f"{earlier} {cause}" if earlier else cause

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
            self._note(entry, cause)

    def _images(self) -> None:
        images, places = self.listing.images, deque[tuple[int, int | None, Source]]()

        def sources() -> Iterator[Source]:
            for index, entry in enumerate(images):
                with self._noting(entry, None):
                    for page, source in pages(entry.path):
                        places.append((index, page, source))
                        yield source

        # An explanation reads its source again, which for a page must not have moved on.
        outcomes = self.detector.attempts(
            sources(), None, self.output.classes, 1 if self.output.explain else None
        )
        bar = tqdm(desc="Detecting", total=len(images), unit="file", disable=not images)
        with bar, Background() as background, closing(outcomes):
            for outcome in outcomes:
                self.done, page, source = places.popleft()
                entry = images[self.done]
                bar.update(self.done - bar.n)
                if self.is_stopped():
                    if page and page > 1:
                        self._note(entry, f"{entry.path} was done up to page {page - 1}.")
                    return
                with self._noting(entry, page):
                    if isinstance(outcome, Exception):
                        raise outcome
                    self._add(entry, outcome, **({"page": page} if page else {}))
                    for tag, draw in self._pictures(outcome, source):
                        write = partial(self._write, entry, page, tag, draw)
                        background.submit(write, outcome.image.nbytes)
            self.done = self.begun = len(images)
            bar.update(self.done - bar.n)

    def _pictures(
        self, found: DetectionResult, source: Source
    ) -> Iterator[tuple[str, Callable[[], Image.Image]]]:
        style = self.output.style
        if self.output.pictures:
            yield "", partial(found.draw_in, style)
        if self.output.explain:
            explanation = self.detector.explain(source, font=style.font)
            yield "_explained", lambda: explanation

    def _suffix_tag(self, entry: Entry) -> str:
        """What tells apart files that differ only in their suffix."""
        is_shared = len(self._suffixes[entry.name.with_suffix("")]) > 1
        return f"_{entry.name.suffix[1:]}" * is_shared

    def _write(
        self, entry: Entry, page: int | None, tag: str, draw: Callable[[], Image.Image]
    ) -> None:
        tag = f"_page{page}{tag}" if page else tag
        tag = self._suffix_tag(entry) + tag
        with self._noting(entry, page):
            target = _free(self.output.folder / entry.name, f"{tag}.jpg")
            with _naming(target), replacing(target) as file:
                draw().save(file, "JPEG", quality=90)

    def _video(self, entry: Entry) -> bool:
        """Whether it came to the end."""
        from mmdino.apis.detect.video import VideoReader, VideoWriter  # FFmpeg loads slowly

        style, detect = (
            self.output.style,
            partial(self.detector.stream, classes=self.output.classes),
        )
        target = _free(self.output.folder / entry.name, f"{self._suffix_tag(entry)}.mp4")

        def write(found: DetectionResult, time: float) -> None:
            with _naming(target):
                writer.write(np.asarray(found.draw_in(style)), time)

        with ExitStack() as stack:
            reader = stack.enter_context(VideoReader(entry.path, self.output.stride))
            writer = stack.enter_context(VideoWriter(target, reader))
            background = stack.enter_context(Background())
            results = stack.enter_context(closing(reader.through(detect)))
            bar = stack.enter_context(tqdm(desc=entry.path.name, total=reader.count, unit="frame"))
            for (number, time, _), found in results:
                if self.is_stopped():
                    self._note(entry, f"{entry.path} was done up to {time:.2f} seconds.")
                    return False
                self._add(entry, found, frame=number, time=round(time, 6))
                if self.output.pictures:
                    background.submit(partial(write, found, time), found.image.nbytes)
                bar.update()
        return True


def _free(path: Path, ending: str) -> Path:
    """Files of two folders may share a name."""
    names = (f"{path.stem}{f'_{n}' if n > 1 else ''}{ending}" for n in count(1))
    return next(free for name in names if not (free := path.with_name(name)).exists())


@contextmanager
def _naming(target: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, f"cannot write {target}: {error.strerror or error}") from error
