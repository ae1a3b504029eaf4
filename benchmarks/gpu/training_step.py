"""One arm of DINO-R50's training step, and where the host's time goes in it.

An arm has a process to itself, since cuDNN's plans would serve the next. Every arm gets the same
batches, whose sizes vary as under DETR's augmentation, and then gets them again.
"""

from argparse import ArgumentParser
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.autograd import DeviceType
from torch.profiler import profile
from workbench import DEVICE, IS_REHEARSAL, SIDE, dino

from mmdino.apis.benchmark.timing import describe_hardware, interleave
from mmdino.apis.benchmark.workload import make_batch, training_sizes

STEPS, PROFILED, WARMUP = (2, 1, 1) if IS_REHEARSAL else (30, 4, 5)
CLASSES = 80


def print_profile(step: Callable[[int], float], numbers: range) -> None:
    with profile() as trace:
        seconds = sum(map(step, numbers))
    events, ms = trace.key_averages(), 1 / (1000 * len(numbers))
    on_host = [event for event in events if event.device_type == DeviceType.CPU]
    on_host.sort(key=lambda event: -event.self_cpu_time_total)
    # The optimiser's annotation spans kernels that are counted themselves.
    kernels = [e for e in events if e.device_type == DeviceType.CUDA and "#" not in e.key]
    host = ms * sum(event.self_cpu_time_total for event in on_host)
    card = ms * sum(event.self_device_time_total for event in kernels)
    print(f"  Profiled, ms a step: {1e6 * ms * seconds:.0f}, of which {host:.0f} in operators.")
    print(f"  The card is busy for {card:.0f}. The host's largest items, and their calls:")
    for event in on_host[:12]:
        calls = event.count / len(numbers)
        print(f"  {ms * event.self_cpu_time_total:7.1f} {calls:6.0f}  {event.key}")


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("precision", choices=["float32", "tf32", "float16", "bfloat16"])
    parser.add_argument("--stock", action="store_true")
    parser.add_argument("--pad", type=int, default=1, help="the preprocessor's pad_size_divisor")
    parser.add_argument("--images", type=int, default=2)
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--profile", action="store_true")
    args = parser.parse_args()
    subject = dino(args.stock, args.precision, args.pad)
    model: Any = subject.model
    if args.compile:
        model.train_step = torch.compile(model.train_step)  # as mmengine's runner does
    sizes = [training_sizes(n, args.images, SIDE) for n in range(STEPS + PROFILED + WARMUP)]

    def step(number: int) -> float:
        return subject.train_on(make_batch(number, sizes[number], CLASSES))

    start = sum(map(step, range(STEPS + PROFILED, len(sizes))))
    if args.pad > 1:  # a real run soon has met each shape of a coarse grid, though not these images
        for shape in np.unique(-(-np.max(sizes, 1) // args.pad) * args.pad, axis=0).tolist():
            start += subject.train_on(make_batch(0, [tuple(shape)] * args.images, CLASSES))
    subject.reset_peak_memory()
    new, seen = (interleave({"": step}, STEPS, warmup=0)[""] for _ in range(2))
    print(describe_hardware(DEVICE))
    print(f"New sizes: {new} ms. The same again: {seen} ms.", end=" ")
    print(f"Warm-up: {start:.1f} s. Peak: {subject.peak_memory() / 1e9:.1f} GB.")
    if args.profile:
        print_profile(step, range(STEPS, STEPS + PROFILED))


if __name__ == "__main__":
    main()
