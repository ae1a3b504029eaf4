"""Write a config that fine-tunes DINO on a folder of COCO-format data."""

import os
import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path

SPLITS = ("train", "val", "test")


def _absolute(path: str) -> Path:
    return Path(os.path.normpath(Path(path).expanduser().absolute()))


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("data_dir", type=_absolute, help="an export of Roboflow, CVAT, Label Studio or COCO")
    add("--out", help="the config to write (the folder's name, with .py)")
    add("--preset", choices=["r50", "small"], default="r50", help="small is for a CPU (r50)")
    add("--weights", help="start from this checkpoint, model folder, work folder or model name")
    for split in SPLITS:
        add(f"--{split}", type=Path, metavar="FILE", help=f"the {split} annotations")
        add(f"--{split}-images", type=Path, metavar="DIR", help=f"the {split} images")
    add("--images", type=Path, metavar="DIR", help="the images of every split")
    add("--val-share", type=float, default=0.2, help="to hold out if there is no val file (0.2)")
    add("--skip-bad-images", action="store_true", help="leave out missing and broken images")
    add("--force", action="store_true", help="replace the config and the files written with it")


def run(args: Namespace) -> None:
    from mmdino.errors import InputError
    from mmdino.finetuning.layouts import find_splits
    from mmdino.finetuning.presets import PRESETS
    from mmdino.finetuning.survey import survey
    from mmdino.finetuning.writing import own_folder, write_config

    def located(path: Path) -> Path:
        """In the data's folder, or else from the current one."""
        inside = args.data_dir / path
        return _absolute(str(inside if inside.exists() else path))

    name = args.out or f"{args.data_dir.name}.py"
    out = _absolute(name)
    if out.suffix != ".py":
        raise InputError(f"--out must end in .py, and {name} does not.")
    if not 0 < args.val_share < 1:
        raise InputError(f"--val-share must be between 0 and 1, not {args.val_share}.")
    for path in (out, own_folder(out)):
        if path.exists() and not args.force:
            raise FileExistsError(f"{path} exists. Name another --out, or replace it with --force.")
    files = {split: located(file) for split in SPLITS if (file := getattr(args, split))}
    folders = {split: getattr(args, f"{split}_images") or args.images for split in SPLITS}
    images = {split: located(folder) for split, folder in folders.items() if folder}
    data = survey(find_splits(args.data_dir, files, images), args.val_share, args.skip_bad_images)
    print(data.describe())

    start = None
    if args.weights:
        from mmdino.finetuning.start import find_start

        start = find_start(args.weights)
        for assumption in start.converted.assumed:
            print(f"{args.weights} does not record it, so this assumes {assumption}.")
    sizes = write_config(out, data, PRESETS[args.preset], start)
    if any(split.edited for split in data.splits.values()):
        print(f"Wrote the splits to {own_folder(out)}. After relabelling, run this again.")
    print(f"Wrote {name}: {sizes.queries} queries, {sizes.epochs} epochs. Next:")
    print(f"    mim train mmdino {shlex.quote(name)}")
