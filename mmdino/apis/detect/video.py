"""Read a video's frames upright and with their times, and write frames as an H.264 MP4."""

from collections.abc import Iterator
from contextlib import ExitStack
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from numpy.typing import NDArray

from mmdino.errors import InputError
from mmdino.utils.files import replacing

# FFmpeg also reads playlists, which would have it open other files and addresses.
CONTAINERS = "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,mxf,h264,hevc"
USUAL_RATE = Fraction(25)
CLOCK = Fraction(1, 90_000)
SLACK = 1.0  # seconds by which a whole video's last frame may come before its stated end
BT601, LIMITED_RANGE = 6, 1  # FFmpeg's numbers for what its conversion from RGB gives
ENCODING = {"preset": "ultrafast", "crf": "23"}


class Frame(NamedTuple):
    number: int  # from 0, among all of the video's
    time: float  # in seconds from the first frame
    pixels: NDArray[np.uint8]  # (height, width, 3) in RGB order


class VideoReader:
    """A context manager that gives every `stride`th frame, turned as a player would turn it.

    Args:
        path: The file.
        stride: 1 for all frames.

    Attributes:
        rate: The frames given for each second, on average.
        count: About how many it will give, if the file says.
        pixel_shape: A pixel's width over its height.
    """

    def __init__(self, path: str | Path, stride: int = 1) -> None:
        if stride < 1:
            raise InputError(f"The stride is {stride}, but must be 1 or more.")
        self.path, self.stride = Path(path), stride
        with ExitStack() as opened:
            file = opened.enter_context(self.path.open("rb"))
            try:
                container: Any = opened.enter_context(
                    av.open(file, "r", options={"format_whitelist": CONTAINERS})
                )
            except (av.FFmpegError, OSError) as error:
                raise InputError(
                    f"{path} is no video that FFmpeg reads, or its recording was not finished."
                ) from error
            self._container, self._stream = container, (stream := container.streams.best("video"))
            if stream is None:
                raise InputError(f"{path} has no video in it.")
            self._opened = opened.pop_all()
        stream.thread_type = "AUTO"
        self._rate = stream.average_rate or stream.guessed_rate or USUAL_RATE
        self._seconds = stream.duration and float(stream.duration * stream.time_base)
        frames = stream.frames or (self._container.duration or 0) / av.time_base * self._rate
        self.rate, self.count = self._rate / stride, -(-round(frames) // stride) or None
        self.pixel_shape = stream.sample_aspect_ratio or Fraction(1)

    def __enter__(self) -> "VideoReader":
        return self

    def __exit__(self, *error: object) -> None:
        self._opened.close()

    def __iter__(self) -> Iterator[Frame]:
        step, shape = float(1 / self._rate), self.pixel_shape
        number, time, start, length = -1, -step, None, step
        try:
            for number, frame in enumerate(self._container.decode(self._stream)):
                # A raw stream has no times, and those of joined recordings may start again.
                if frame.time is not None and (start is None or frame.time - start <= time):
                    start = frame.time - (time + step)
                time = time + step if frame.time is None else frame.time - start
                length = float((frame.duration or 0) * (frame.time_base or 0)) or step
                if number % self.stride == 0:
                    turns = round(frame.rotation / 90)
                    self.pixel_shape = 1 / shape if turns % 2 else shape
                    yield Frame(number, time, np.rot90(frame.to_ndarray(format="rgb24"), turns))
        except av.FFmpegError as error:
            raise InputError(f"{self.path} is damaged after {number + 1:,} frames.") from error
        if number < 0:
            raise InputError(f"{self.path} has no frame that can be decoded.")
        if self._seconds and time + length < self._seconds - SLACK:
            raise InputError(
                f"{self.path} is cut short: it ends at {time:.1f} of {self._seconds:.1f} seconds."
            )


class VideoWriter:
    """A context manager. Whatever ends it, the frames so far become a whole file."""

    def __init__(self, path: Path, like: VideoReader) -> None:
        self.path, self.like = path, like
        self._opened, self._stream, self._last = ExitStack(), None, -1

    def __enter__(self) -> "VideoWriter":
        return self

    def __exit__(self, *error: object) -> None:
        with self._opened:
            if self._stream is not None:
                self._container.mux(self._stream.encode())

    def _start(self, width: int, height: int) -> Any:
        file = self._opened.enter_context(replacing(self.path))
        self._container = self._opened.enter_context(av.open(file, "w", format="mp4"))
        rate = self.like.rate.limit_denominator(1001)
        stream = self._container.add_stream("h264", rate, ENCODING)
        stream.width, stream.height, stream.pix_fmt = width, height, "yuv420p"
        codec = stream.codec_context
        codec.time_base, codec.sample_aspect_ratio = CLOCK, self.like.pixel_shape
        codec.colorspace, codec.color_range = BT601, LIMITED_RANGE
        return stream

    def write(self, pixels: NDArray[np.uint8], time: float) -> None:
        height, width = pixels.shape[:2]
        if height % 2 or width % 2:  # players need colour at half the resolution
            pixels = np.pad(pixels, ((0, height % 2), (0, width % 2), (0, 0)), "edge")
        self._stream = stream = self._stream or self._start(*pixels.shape[1::-1])
        frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
        frame.pts = self._last = max(self._last + 1, round(time / CLOCK))
        frame.time_base = CLOCK
        self._container.mux(stream.encode(frame))
