"""Whole commands, start-up included, beside the rate of the model alone in batches.

The video pans over the images, at their size.
"""

import os
import subprocess
import sys
from argparse import ArgumentParser
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import numpy as np
from bccd_epoch import CPU
from PIL import Image

from mmdino import Detector
from mmdino.apis.benchmark.timing import describe_hardware, interleave, timed
from mmdino.models.batching import batch_limit, joined
from mmdino.utils.fixed_weights import Store, fixed_weights

PAN = 16  # pixels a frame


def write_video(images: list[Path], frames: int, path: Path) -> None:
    width, height = Image.open(images[0]).size
    with av.open(path, "w") as container:
        stream = container.add_stream("h264", 25, {"preset": "veryfast"})
        stream.width, stream.height = width, height
        for number in range(frames):
            index, x = divmod(number * PAN, width)
            if x < PAN:
                pair = (Image.open(images[n % len(images)]) for n in (index, index + 1))
                strip = np.hstack([np.array(image.convert("RGB")) for image in pair])
            container.mux(stream.encode(av.VideoFrame.from_ndarray(strip[:, x : x + width].copy())))
        container.mux(stream.encode())


def command(*arguments: object) -> tuple[float, float]:
    """Its seconds, and its peak memory in GB."""
    line, peak = [str(Path(sys.executable).with_name("mmdino")), *map(str, arguments)], []

    def run() -> None:
        process = subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise SystemExit(f"{line} failed.")
        peak.append(usage.ru_maxrss / 2**20)

    return timed(run, CPU), peak[0]


def batched_rate(detector: Detector, image: Path) -> float:
    batch, derived = detector.prepare(image).batch, Store()
    images = batch_limit(batch["inputs"][0], CPU)
    step = partial(detector.model.test_step, joined([batch] * images))
    with fixed_weights(derived):
        return images / interleave({0: lambda _: timed(step, CPU)}, 15, 2)[0].median


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("images", type=Path, help="a folder of images of one size")
    parser.add_argument("--frames", type=int, default=2000)
    parser.add_argument("--out", type=Path, help="a new folder to keep the results in")
    args = parser.parse_args()
    images, detector = sorted(args.images.iterdir()), Detector(args.model, device=CPU)
    print(describe_hardware(CPU))
    print(f"--help: {min(command('--help')[0] for _ in range(3)):.2f} s")
    with TemporaryDirectory() as temporary:
        outs = ((args.out or Path(temporary)) / str(number) for number in count())

        def detect(*arguments: object) -> tuple[float, float]:
            return command("detect", args.model, *arguments, "--device", "cpu", "--out", next(outs))

        print("One image: {:.1f} s, {:.2f} GB".format(*detect(images[0])))
        for precision in ("float32", "bfloat16"):
            seconds, peak = detect(args.images, "--precision", precision)
            print(f"{len(images)} images in {precision}: {seconds:.1f} s, {peak:.2f} GB")
        write_video(images, args.frames, video := Path(temporary, "pan.mp4"))
        before = batched_rate(detector, images[0])
        seconds, peak = detect(video)
        rate = (before + batched_rate(detector, images[0])) / 2
        print(f"The model alone: {rate:.1f} images a second")
        share = args.frames / seconds / rate
        print(f"{args.frames} frames: {seconds:.1f} s, {share:.0%} of that rate, {peak:.2f} GB")


if __name__ == "__main__":
    main()
