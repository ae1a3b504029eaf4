"""Draw and write while the model goes on."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from mmdino.apis.detect.streaming import HELD_BYTES

MOST_WAITING = 32


class Background:
    """A context manager. Work runs in order on one thread, and its errors are raised in turn."""

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(1, "mmdino-write")
        self._waiting: deque[tuple[Future[None], int]] = deque()

    def __enter__(self) -> "Background":
        return self

    def __exit__(self, kind: object, *error: object) -> None:
        try:
            while self._waiting and kind is None:
                self._waiting.popleft()[0].result()
        finally:
            self._pool.shutdown()

    def submit(self, work: Callable[[], None], held_bytes: int) -> None:
        """Waits while too much is waiting, so that memory stays flat."""
        waiting = self._waiting
        waiting.append((self._pool.submit(work), held_bytes))
        while waiting and (
            waiting[0][0].done()
            or len(waiting) > MOST_WAITING
            or sum(size for _, size in waiting) > HELD_BYTES
        ):
            waiting.popleft()[0].result()
