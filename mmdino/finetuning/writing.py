"""Write the config, and the files that it needs beside it."""

import json
import textwrap
from dataclasses import replace
from pathlib import Path

from mmdino import zoo
from mmdino.config_text import literal
from mmdino.conversion.model_folder import CONFIG, WEIGHTS, write_model_folder
from mmdino.finetuning.layouts import OWN_FOLDER
from mmdino.finetuning.presets import Preset, Sizes, choose_sizes, for_trained
from mmdino.finetuning.start import Start
from mmdino.finetuning.survey import Survey

TEMPLATE = """\
# Written by `mmdino init`. Edit it freely; a run's work folder gets a copy with every setting.
_base_ = {base}
{load_from}
metainfo = dict(classes={classes})
model = dict(
    num_queries={sizes.queries},  # the most boxes in an image: {most_boxes}
    bbox_head=dict(num_classes=len(metainfo["classes"])),
    test_cfg=dict(max_per_img={sizes.detections}),
)
train_cfg = dict(max_epochs={sizes.epochs}, val_interval={sizes.interval})
default_hooks = dict(checkpoint=dict(interval={sizes.interval}))
"""
LOADER = """
{stage}_dataloader = dict(
    dataset=dict(
        metainfo=metainfo,
        data_root={images!r},
        data_prefix=dict(img=""),
        ann_file={file!r},
    )
)
"""
EVALUATOR = '{stage}_evaluator = dict(ann_file={stage}_dataloader["dataset"]["ann_file"])\n'


def own_folder(out: Path) -> Path:
    return out.with_name(out.stem + OWN_FOLDER)


def _names(classes: tuple[str, ...]) -> str:
    if len(repr(classes)) <= 70:
        return repr(classes)
    return "(\n" + textwrap.indent("".join(f"{name!r},\n" for name in classes), "    ") + ")"


def write_config(out: Path, data: Survey, preset: Preset, start: Start | None) -> Sizes:
    """`out` is absolute. It is written last, so a config that exists is whole."""
    folder = own_folder(out)
    if start is None:
        base = zoo.load(preset.config)
        base_text, load_from = f'__import__("mmdino").base_config("{preset.config}")', ""
    else:
        base = for_trained(preset, start.converted.config.model)
        if start.address is None:
            write_model_folder(replace(start.converted, config=base), folder)
        else:
            folder.mkdir(parents=True, exist_ok=True)
            (folder / CONFIG).write_text(literal(base.pretty_text), encoding="utf-8")
        base_text = repr(str(folder / CONFIG))
        load_from = f"load_from = {start.address or str(folder / WEIGHTS)!r}\n"
    sizes = choose_sizes(preset, base, data)
    text = TEMPLATE.format(
        base=base_text,
        load_from=load_from,
        classes=_names(data.classes),
        sizes=sizes,
        most_boxes=data.most_boxes,
    )
    files = {name: split.annotations.path for name, split in data.splits.items()}
    for name, split in data.splits.items():
        if split.edited:
            folder.mkdir(parents=True, exist_ok=True)
            files[name] = str(folder / f"{name}.json")
            Path(files[name]).write_text(json.dumps(split.annotations.as_coco()))
    for stage in ("train", "val", "test"):
        name = stage if stage in files else "val"
        text += LOADER.format(stage=stage, images=str(data.splits[name].images), file=files[name])
        text += EVALUATOR.format(stage=stage) if stage != "train" else ""
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(literal(text), encoding="utf-8")
    return sizes
