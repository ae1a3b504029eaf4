"""Write a config that fine-tunes a detector on labelled images: COCO, YOLO, VOC or LabelMe."""

import os
import shlex
from argparse import Action, ArgumentParser, BooleanOptionalAction, Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

from mmdino.cli.options import add_tiles

SPLITS = ("train", "val", "test")
PRESET_NAMES = ("r50", "small", "dfine-n", "dfine-s", "dfine-m", "dino-r18")
FORMAT_NAMES = ("coco", "yolo", "voc", "labelme")
VAL_SHARE = 0.2


def _absolute(path: str) -> Path:
    return Path(os.path.normpath(Path(path).expanduser().absolute()))


class _Once(Action):
    """argparse would keep the last of several files, and drop the others in silence."""

    def __call__(self, parser: ArgumentParser, args: Namespace, value: Any, *_: Any) -> None:  # type: ignore[override]
        if getattr(args, self.dest) is not None:
            parser.error(f"{self.option_strings[0]} takes one path. Merge the exports first.")
        setattr(args, self.dest, value)


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=_absolute, help="the data's folder, its data.yaml, or a zip of it")
    add("--out", help="the config to write (the folder's name, with .py)")
    add(
        "--preset",
        choices=PRESET_NAMES,
        help="r50 (a DINO) and the faster dfine-n, -s and -m start from COCO weights, and need a "
        "GPU, or hours; small (a D-FINE) and dino-r18 suit a CPU, but have no COCO weights "
        "(that of the run given as --weights, or else r50)",
    )
    add(
        "--weights",
        help="start from this checkpoint, model folder, work folder or model name. On everyday "
        "photos COCO weights matter more than the preset, so give small --weights detr-r50",
    )
    add("--paper-losses", action="store_true", help="the DINO paper's losses and matching")
    add(
        "--flip",
        action=BooleanOptionalAction,
        help="mirror half of the training images (yes, unless class names tell left from right)",
    )
    add_tiles(parser, "train and detect in tiles of this size (where boxes would be too small)")
    add("--format", choices=FORMAT_NAMES, help="which labels to read, if the data has several")
    for split in SPLITS:
        add(f"--{split}", type=Path, action=_Once, metavar="PATH", help=f"the {split} annotations")
        add(f"--{split}-images", type=Path, action=_Once, metavar="DIR", help=f"the {split} images")
    add("--images", type=Path, action=_Once, metavar="DIR", help="the images of every split")
    add("--val-share", type=float, help=f"to hold out if there is no val file ({VAL_SHARE})")
    add("--skip-bad-images", action="store_true", help="leave out missing and broken images")
    add("--no-estimate", action="store_true", help="do not time a few steps of the model")
    add("--force", action="store_true", help="replace the config and the files written with it")


def _unpacked(file: Path, parent: Path) -> Path:
    from mmdino.data.archives import unpack

    folder, is_new = unpack(file, parent)
    done = "Unpacked" if is_new else "Had already unpacked"
    print(f"{done} {file.name} to {folder}. Training reads that folder, so correct labels there.")
    return folder


def run(args: Namespace) -> None:
    from mmdino.apis.init.layouts import find_splits
    from mmdino.apis.init.machine import describe_machine
    from mmdino.apis.init.plan import make_plan
    from mmdino.apis.init.presets import PRESETS
    from mmdino.apis.init.start import find_start, preset_start
    from mmdino.apis.init.survey import survey
    from mmdino.apis.init.templates import stored_hold_out
    from mmdino.apis.init.writing import check_out, own_folder, write_config
    from mmdino.data.splitting import HoldOut
    from mmdino.errors import InputError

    def located(path: Path) -> Path:
        """In the data's folder, or else from the current one."""
        inside = (given.parent if given.is_file() else given) / path
        return _absolute(str(inside if inside.exists() else path))

    given = args.data
    is_zip = given.is_file() and given.suffix.lower() == ".zip"
    is_generic = given.is_file() and given.stem in ("data", "dataset", "obj") and not is_zip
    stem = given.parent.name if is_generic else given.stem if given.is_file() else given.name
    name = args.out or f"{stem}.py"
    out = _absolute(name)
    check_out(out, args.weights, args.force)
    if args.val_share is not None and not 0 < args.val_share < 1:
        raise InputError(f"--val-share must be between 0 and 1, not {args.val_share}.")
    if is_zip:
        given = _unpacked(given, out.parent)
    files = {split: located(file) for split in SPLITS if (file := getattr(args, split))}
    folders = {split: getattr(args, f"{split}_images") or args.images for split in SPLITS}
    images = {split: located(folder) for split, folder in folders.items() if folder}
    splits = find_splits(given, files, images, args.format)
    start = find_start(args.weights) if args.weights else None
    hold_out = stored_hold_out(out) or (start and start.hold_out) or HoldOut(VAL_SHARE)
    hold_out = replace(hold_out, val_share=args.val_share or hold_out.val_share)
    data = survey(splits, hold_out, args.skip_bad_images)
    print(data.describe())
    preset = args.preset or (start and start.converted.config.get("init_preset")) or "r50"
    if start is None and (weights := PRESETS[preset].weights):
        start = preset_start(weights)
    if start is not None:
        for assumption in start.converted.assumed:
            print(f"{start.name} does not record it, so this assumes {assumption}.")
    plan = make_plan(preset, data, start, args.paper_losses, args.flip, args.tile)
    write_config(out, plan, data)
    print(*plan.said, sep="\n", flush=True)
    print(describe_machine(out, preset, plan, data, timed=not args.no_estimate))
    print(f"Wrote {name} and {own_folder(Path(name))}{os.sep}, which belong together. Next:")
    print(f"    mmdino train {shlex.quote(name)}")
