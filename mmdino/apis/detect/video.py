"""Read a video's frames upright and with their times, and write frames as an H.264 MP4."""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import av
import numpy as np
from numpy.typing import NDArray

from mmdino.errors import InputError
from mmdino.utils.files import replacing

# FFmpeg also reads playlists, which would have it open other files and addresses.
CONTAINERS = "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,mxf,h264,hevc"
# A thermal or scientific camera's values, which are scaled as those of a deep image.
DEEP_GREY = {f"gray{bits}{order}" for bits in (10, 12, 14, 16) for order in ("le", "be")}
USUAL_RATE = Fraction(25)
CLOCK = Fraction(1, 90_000)
SLACK = 1.0  # seconds by which a whole video's last frame may come before its stated end
BT601, LIMITED_RANGE = 6, 1  # FFmpeg's numbers for what its conversion from RGB gives
ENCODING = {"preset": "ultrafast", "crf": "23"}
Result = TypeVar("Result")


class Frame(NamedTuple):
    number: int  # from 0, among all of the video's
    time: float  # in seconds from the first frame
    pixels: NDArray[Any]  # (height, width, 3) bytes in RGB order, or (height, width) of deep grey


class _Turn(NamedTuple):
    """What a player does to each frame."""

    transposes: bool = False
    step_x: int = 1
    step_y: int = 1

    @classmethod
    def of(cls, frame: Any) -> "_Turn":
        if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
            return cls()
        a, b, _, c, d, *_ = np.frombuffer(bytes(matrix), np.int32).tolist()
        transposes = abs(b) > abs(a)
        x, y = (c, b) if transposes else (a, d)
        return cls(transposes, -1 if x < 0 else 1, -1 if y < 0 else 1)

    def __call__(self, pixels: NDArray[Any]) -> NDArray[Any]:
        pixels = pixels.swapaxes(0, 1) if self.transposes else pixels
        return pixels[:: self.step_y, :: self.step_x]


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
        frames = stream.frames or (container.duration or 0) / av.time_base * self._rate
        self.rate, self.count = self._rate / stride, -(-round(frames) // stride) or None
        self.pixel_shape = stream.sample_aspect_ratio or Fraction(1)

    def __enter__(self) -> "VideoReader":
        return self

    def __exit__(self, *error: object) -> None:
        self._opened.close()

    def _decoded(self) -> Iterator[Any]:
        """A file may state only the length of its longest stream, so the others' ends count too."""
        container, end, frames = self._container, -math.inf, 0
        try:
            for packet in container.demux():
                if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
                    end = max(end, float((stamp + (packet.duration or 0)) * packet.time_base))
                for frame in packet.decode() if packet.stream is self._stream else ():
                    frames += 1
                    yield frame
        except av.FFmpegError as error:
            raise InputError(f"{self.path} is damaged after {frames:,} frames.") from error
        if not frames:
            raise InputError(f"{self.path} has no frame that can be decoded.")
        stated = (container.duration or 0) / av.time_base
        if container.format.name == "avi":  # FFmpeg shortens its duration to fit the file
            stated = float(self._stream.frames * self._stream.time_base)
        if -math.inf < end < stated - SLACK:
            raise InputError(
                f"{self.path} is cut short: it ends at {end:.1f} of {stated:.1f} seconds."
            )

    def __iter__(self) -> Iterator[Frame]:
        step, is_avi = float(1 / self._rate), self._container.format.name == "avi"
        time, start, turn = -step, None, _Turn()
        for number, frame in enumerate(self._decoded()):
            stamp = frame.dts if is_avi else frame.pts  # an AVI has only the times of decoding
            given = None if stamp is None else float(stamp * self._stream.time_base)
            # A raw stream has no times, and those of joined recordings may start again.
            if given is not None and (start is None or given - start <= time):
                start = given - (time + step)
            if given is not None and start is not None:
                step = given - start - time
            time += step
            if number == 0 and (turn := _Turn.of(frame)).transposes:
                self.pixel_shape = 1 / self.pixel_shape
            if number % self.stride == 0:
                kind = frame.format.name if frame.format.name in DEEP_GREY else "rgb24"
                yield Frame(number, time, turn(frame.to_ndarray(format=kind)))

    def through(
        self, work: Callable[[Iterator[NDArray[Any]]], Generator[Result, None, None]]
    ) -> Generator[tuple[Frame, Result], None, None]:
        """Each frame with its result. `work` gives one for each image, and may read ahead."""
        waiting: deque[Frame] = deque()

        def pixels() -> Iterator[NDArray[Any]]:
            for frame in self:
                waiting.append(frame)
                yield frame.pixels

        with closing(work(pixels())) as results:
            for result in results:
                yield waiting.popleft(), result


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
