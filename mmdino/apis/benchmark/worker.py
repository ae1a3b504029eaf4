"""A subject in a process of its own, so that none shares another's caches, memory or crash."""

from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from multiprocessing import get_context
from typing import Any

from mmdino.apis.benchmark.entries import Entry
from mmdino.apis.benchmark.subject import Setup, Subject
from mmdino.errors import InputError

DIED = "Its process died, which is most often for want of memory."

_subjects: dict[int, Subject] = {}  # of a worker's process


class Failure(Exception):
    """Whatever went wrong with a model, as text, since not every error can cross processes."""


def _serve(key: int, method: str | None, *arguments: Any) -> Any:
    try:
        if method is not None:
            return getattr(_subjects[key], method)(*arguments)
        _subjects[key] = Subject(*arguments)
    except (InputError, OSError) as error:
        raise Failure(str(error)) from None
    except (Exception, SystemExit) as error:  # any model may fail in any way
        raise Failure(f"{type(error).__name__}: {error}") from None


def _new_process() -> Any:
    return ProcessPoolExecutor(1, get_context("spawn"))


class Worker:
    """Starts to load its model at once, so that all load side by side."""

    def __init__(self, entry: Entry, setup: Setup) -> None:
        self.process = _new_process()
        self.loaded: Future[Any] = self.process.submit(_serve, id(self), None, entry, setup)

    def call(self, method: str, *arguments: Any) -> Any:
        """That method of the `Subject`. Raises `Failure`."""
        try:
            self.loaded.result()
            return self.process.submit(_serve, id(self), method, *arguments).result()
        except BrokenProcessPool:
            raise Failure(DIED) from None

    def close(self) -> None:
        self.process.shutdown(cancel_futures=True)
