"""Many images through a model: files are read ahead, and images of one size go together."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import TypeVar

import numpy as np
import torch
from PIL import Image

from mmdino.apis.detect.images import Prepared, Source
from mmdino.models.batching import batch_limit, runs, shape_of

READERS = 2
HELD_BYTES = 128 << 20  # of the originals that wait in one batch
Found = TypeVar("Found")
Prepare = Callable[[Source], Prepared]


def _attempt(prepare: Prepare, source: Source) -> Prepared | Exception:
    try:
        return prepare(source)
    except Exception as error:  # the caller decides what one bad image costs
        return error


def _read_ahead(
    sources: Iterable[Source], prepare: Prepare, limit: Callable[[Prepared], int]
) -> Iterator[Prepared | Exception]:
    """Pixels in memory are taken at once, since a camera may fill the same array again."""
    waiting: deque[Future[Prepared | Exception]] = deque()
    ahead = 0  # until an image shows how many fit

    def oldest(leaving: int) -> Iterator[Prepared | Exception]:
        nonlocal ahead
        while len(waiting) > leaving:
            image = waiting.popleft().result()
            ahead = limit(image) if isinstance(image, Prepared) else ahead
            yield image

    pool = ThreadPoolExecutor(READERS, "mmdino-read")
    try:
        for source in sources:
            if isinstance(source, np.ndarray | Image.Image):
                image = _attempt(prepare, source)
                yield from oldest(0)
                yield image
            else:
                waiting.append(pool.submit(_attempt, prepare, source))
                yield from oldest(ahead)
        yield from oldest(0)
    finally:
        pool.shutdown(cancel_futures=True)


def stream(
    sources: Iterable[Source],
    prepare: Prepare,
    predict: Callable[[list[Prepared]], list[Found]],
    device: torch.device,
    most: int | None,
) -> Generator[Found | Exception, None, None]:
    """One item for each source, in order. With `most` of 1, no source is asked for early."""
    failures: list[Exception] = []

    def until_failure() -> Iterator[Source]:
        try:
            yield from sources
        except Exception as error:  # the images before it are still wanted
            failures.append(error)

    def limit(image: Prepared) -> int:
        fitting = max(1, HELD_BYTES // image.picture.nbytes)
        return most or min(batch_limit(image.batch["inputs"][0], device), fitting)

    def outcomes(run: list[Prepared]) -> list[Found | Exception]:
        try:
            return list(predict(run))
        except Exception as error:  # one image may be the cause, or the batch too large
            return [error] if len(run) == 1 else [outcomes([image])[0] for image in run]

    images = _read_ahead(until_failure(), prepare, lambda image: 0 if most == 1 else limit(image))
    for run in runs(
        images,
        lambda image: shape_of(image.batch) if isinstance(image, Prepared) else None,
        lambda image: limit(image) if isinstance(image, Prepared) else 1,
    ):
        ready = [image for image in run if isinstance(image, Prepared)]
        yield from outcomes(ready) if ready else (e for e in run if isinstance(e, Exception))
    if failures:
        raise failures[0]


def raising(outcomes: Generator[Found | Exception, None, None]) -> Generator[Found, None, None]:
    """A stream that ends at its first failure."""
    with closing(outcomes):
        for outcome in outcomes:
            if isinstance(outcome, Exception):
                raise outcome
            yield outcome
