"""Compare the accuracy, speed and size of any mmdet box detectors."""

from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path

from mmdino.cli.options import Overrides


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "models",
        nargs="+",
        metavar="MODEL",
        help="a work folder, a model folder, a published name, or a config (a file, or the name "
        "of mmdino's or mmdet's) and then its checkpoint. A config alone gets random weights",
    )
    add("--names", nargs="+", metavar="NAME", help="what to call each model")
    add("--against-stock", action="store_true", help="also run each model's stock mmdet twin")
    add("--cfg-options", nargs="+", action=Overrides, default={}, metavar="KEY=VALUE")

    add = parser.add_argument_group("data").add_argument
    add("--split", help="test, val, train or an annotation file (the first trained model's test)")
    add("--images", type=Path, metavar="DIR", help="the images of that file (beside it)")
    add("--data-root", type=Path, metavar="DIR", help="where the configs' data is now")
    add("--resamples", type=int, default=1000, help="of the images, for AP's interval (1000)")

    add = parser.add_argument_group("timing").add_argument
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
    add("--test-size", type=int, help="the images' short side (that of each model's test pipeline)")
    add("--train-size", type=int, help="the largest short side in training (the same)")
    add("--steps", type=int, help="timed steps (7 on a CPU, 50 on a GPU)")
    add("--warmup", type=int, help="untimed steps before them (1 on a CPU, 20 on a GPU)")

    add = parser.add_argument_group("files to write").add_argument
    add("--out", type=Path, metavar="DIR", help="all four, as benchmark.md, .csv, .json and .png")
    add("--markdown", type=Path, metavar="FILE", help="the table")
    add("--csv", type=Path, metavar="FILE", help="the table, with one number a cell")
    add("--json", type=Path, metavar="FILE", help="every figure")
    add("--plot", type=Path, metavar="FILE", help="AP against latency, as .png, .svg or .pdf")


def run(args: Namespace) -> None:
    from mmdino.apis.benchmark.comparison import Plan, Task, compare
    from mmdino.apis.benchmark.data import Request
    from mmdino.apis.benchmark.entries import read_entries
    from mmdino.apis.benchmark.figures import figures_of
    from mmdino.apis.benchmark.outputs import SUFFIXES, choose_files, write_files
    from mmdino.apis.benchmark.subject import Setup
    from mmdino.apis.benchmark.tables import for_terminal
    from mmdino.apis.detect.detector import usable_device
    from mmdino.errors import InputError, some

    device = usable_device(args.device)
    steps, warmup = (7, 1) if device.type == "cpu" else (50, 20)
    steps = steps if args.steps is None else args.steps
    warmup = warmup if args.warmup is None else args.warmup
    tasks = [Task("infer", images) for images in sorted(set(args.test_batch))]
    tasks += [Task("train", images) for images in sorted(set(args.train_batch))]
    sizes = [size for size in (args.test_size, args.train_size) if size is not None]
    counts = [steps, warmup + 1, args.resamples + 1, *sizes, *(task.images for task in tasks)]
    if not tasks or min(counts) < 1:
        raise InputError("Give at least one batch size. Batches, sizes and steps must be positive.")
    models = read_entries(args.models, args.names)
    if args.plot and not (args.test_batch and any(model.has_weights for model in models)):
        raise InputError("--plot shows AP against latency, so it needs weights and a --test-batch.")
    files = choose_files({kind: getattr(args, kind) for kind in SUFFIXES}, args.out)
    entries = [
        replace(model, options=args.cfg_options, stock=stock, precision=precision)
        for model in models
        for stock in (False, True)[: 1 + args.against_stock]
        for precision in args.precision
    ]
    comparison = compare(
        entries,
        Setup(device, args.test_size, args.train_size, args.against_stock, args.data_root),
        Plan(tasks, steps, warmup, args.resamples),
        Request(args.split, args.images, args.data_root),
    )
    figures = figures_of(comparison)
    print(for_terminal(figures))
    if written := write_files(figures, files):
        print(f"Wrote {some(written)}.")
    if all(result.errors for result in comparison.results):
        raise InputError("Every model failed in some part. The causes are under the table.")
    if args.plot and args.plot not in written:
        raise InputError("No model has both an AP and a latency, so there is nothing to plot.")
