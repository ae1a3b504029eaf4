"""Compare the size, speed and memory of mmdet models, with no data or weights."""

import json
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path

from mmengine.config import DictAction


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("configs", nargs="+", metavar="CONFIG", help="a file, or the name of mmdino's or mmdet's")
    add("--against-stock", action="store_true", help="also run each config's stock mmdet twin")
    add("--device", help="cpu, cuda, cuda:1... (the GPU if there is one)")
    add(
        "--precision",
        nargs="+",
        default=["float32"],
        choices=["float32", "tf32", "float16", "bfloat16"],
        help="each model runs at each; float32 has torch's default flags, tf32 adds TF32 products",
    )
    add("--test-batch", type=int, nargs="*", default=[1], help="images a step; none skips it (1)")
    add("--train-batch", type=int, nargs="*", default=[2], help="the same for training (2)")
    add("--test-size", type=int, default=800, help="the images' short side (800)")
    add("--train-size", type=int, default=800, help="the largest short side in training (800)")
    add("--steps", type=int, help="timed steps (7 on a CPU, 50 on a GPU)")
    add("--warmup", type=int, help="untimed steps before them (1 on a CPU, 20 on a GPU)")
    add("--cfg-options", nargs="+", action=DictAction, default={}, metavar="KEY=VALUE")
    add("--json", type=Path, metavar="FILE", help="write the figures here too")


def run(args: Namespace) -> None:
    import torch

    from mmdino import zoo
    from mmdino.apis.benchmark import report
    from mmdino.apis.benchmark.comparison import Task, compare
    from mmdino.apis.benchmark.subject import read_entries
    from mmdino.apis.benchmark.timing import describe_hardware
    from mmdino.errors import InputError
    from mmdino.utils.files import write_atomically
    from mmdino.utils.runtime import default_device

    device = torch.device(args.device or default_device())
    steps, warmup = (7, 1) if device.type == "cpu" else (50, 20)
    steps = steps if args.steps is None else args.steps
    warmup = warmup if args.warmup is None else args.warmup
    tasks = [Task("infer", images, args.test_size) for images in sorted(args.test_batch)]
    tasks += [Task("train", images, args.train_size) for images in sorted(args.train_batch)]
    if not tasks or min(steps, warmup + 1, *(min(t.images, t.short_side) for t in tasks)) < 1:
        raise InputError("Give at least one batch size. Batches, sizes and steps must be positive.")
    if args.json and not args.json.parent.is_dir():
        raise FileNotFoundError(f"The folder of --json, {args.json.parent}, does not exist.")
    entries = [
        replace(entry, precision=precision)
        for config in args.configs
        for entry in read_entries(zoo.locate(config), args.cfg_options, args.against_stock)
        for precision in args.precision
    ]
    results, hardware = compare(entries, tasks, device, steps, warmup), describe_hardware(device)
    print(report.as_table(results, tasks, hardware))
    if args.json:
        text = json.dumps(report.as_json(results, hardware), indent=2)
        write_atomically(text.encode(), args.json)
    if all(result.error for result in results):
        raise InputError("Every model failed.")
