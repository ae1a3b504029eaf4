"""One training at a time in a work folder.

The system's lock ends with its process, so a kill leaves nothing to clean up. Some shared file
systems have no locks, or none across machines, so the holder also keeps rewriting the lock file.
"""

import errno
import os
import socket
import threading
import time
from itertools import count
from pathlib import Path
from typing import ClassVar

from mmdino.errors import InputError

LOCK = ".run.lock"
HEARTBEAT = 2.0  # seconds between rewrites
SILENT_BEATS = 8  # without a rewrite, after which the holder is taken for dead


class FolderLock:
    """Taken when it is made, or else raises an InputError that names the holder.

    Args:
        folder: The work folder, which must exist.
        name: What a second run is told that this one trains.
    """

    _held: ClassVar[dict[Path, "FolderLock"]] = {}

    def __init__(self, folder: Path, name: str) -> None:
        self.path, self.thread = folder.resolve() / LOCK, threading.current_thread()
        started = time.strftime("%Y-%m-%d %H:%M:%S")
        self.owner = f"{name}, started {started} as process {os.getpid()}", socket.gethostname()
        # The system lets a process lock a file twice.
        if earlier := self._held.get(self.path):
            if earlier.thread is not self.thread:
                raise self._in_use(earlier.owner)
            earlier.release()
        is_reliable = self._open()
        holder = self._read()
        if holder and not (is_reliable and holder[1:2] == self.owner[1:]):
            self.file.close()  # a client of a shared file system sees new content on opening
            self._wait_for_silence()
            self._open()
        self._write(0)
        self._held[self.path] = self
        self.lost_to: tuple[str, ...] = ()
        self.released = threading.Event()
        self.heart = threading.Thread(target=self._beat, name="mmdino lock", daemon=True)
        self.heart.start()

    def _open(self) -> bool:
        """Whether the system could lock the file. Unlike flock's, this lock stays out of forks."""
        self.file = os.fdopen(os.open(self.path, os.O_RDWR | os.O_CREAT, 0o666), "r+b", 0)
        if not hasattr(os, "lockf"):
            return False
        try:
            os.lockf(self.file.fileno(), os.F_TLOCK, 0)
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EAGAIN):
                return False
            with self.file:
                raise self._in_use(self._read()) from None
        return True

    def _read(self) -> tuple[str, ...]:
        self.file.seek(0)
        return _lines(self.file.read())

    def _write(self, beat: int) -> None:
        self.file.seek(0)
        self.file.write("\n".join([*self.owner, str(beat)]).encode(errors="replace"))
        self.file.truncate()
        os.fsync(self.file.fileno())

    def _wait_for_silence(self) -> None:
        """Watches for a change, because the clocks of two machines may differ."""
        first = self.path.read_bytes()
        for _ in range(SILENT_BEATS):
            time.sleep(HEARTBEAT)
            if not (content := self.path.read_bytes()):
                return
            if content != first:
                raise self._in_use(_lines(content))

    def _beat(self) -> None:
        written = self._read()[:2]
        for beat in count(1):
            if self.released.wait(HEARTBEAT):
                return
            try:
                if (holder := self._read()) and holder[:2] != written:
                    self.lost_to = holder
                    return
                self._write(beat)
            except OSError:  # the file system may be back by the next beat
                continue

    def _in_use(self, holder: tuple[str, ...]) -> InputError:
        return InputError(
            f"{self.path.parent} is in use by another run: {' on '.join(holder[:2])}. Stop that "
            "one, or give this one another --work-dir."
        )

    def confirm(self) -> None:
        """With no system lock, another run takes the folder of one that was long suspended."""
        if self.lost_to:
            raise self._in_use(self.lost_to)

    def release(self) -> None:
        if self._held.get(self.path) is not self:
            return
        del self._held[self.path]
        self.released.set()
        self.heart.join()
        with self.file:
            if not self.lost_to:
                self.file.truncate(0)


def _lines(content: bytes) -> tuple[str, ...]:
    return tuple(content.decode(errors="replace").splitlines())
