"""The text of the user's config, and of the resolved preset that it inherits."""

import ast
import copy
import os
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from mmdino.apis.convert.model_folder import CONFIG, WEIGHTS
from mmdino.apis.init.pipelines import STAGES
from mmdino.apis.init.plan import Plan
from mmdino.apis.init.survey import Survey
from mmdino.config.text import literal
from mmdino.data.image_files import path_of
from mmdino.data.splitting import HoldOut
from mmdino.utils.files import relative_path

USER_CONFIG = """\
# Written by `mmdino init`. Edit it freely, and move it only together with the folder of its base.
_base_ = {base!r}

data_root = _base_.data_root  # the base finds it; if the data alone moves, put its full path here
metainfo = dict(classes={classes})
model = dict(
    num_queries={sizes.queries},  # the most boxes in {view}: {sizes.most_boxes}
    bbox_head=dict(num_classes=len(metainfo["classes"])),
    test_cfg=dict(max_per_img={sizes.detections}),
)
train_cfg = dict(max_epochs={sizes.epochs}, val_interval={sizes.interval})
default_hooks = dict(checkpoint=dict(interval={sizes.interval}))
"""
HOLD_OUT = """
# An image's name decides whether it is held out. To test on all of another file, set split=None.
hold_out = dict({})
"""
LOADER = """
{stage}_dataloader = dict(
    dataset=dict(
{options}    )
)
"""
# An import statement would switch mmengine to its lazy-import syntax.
BASE = """\
# Written by `mmdino init`: its preset in full, so that no upgrade of mmdino changes this model.
_mmdino, _path = __import__("mmdino"), __import__("os").path

data_root = _path.normpath(_mmdino.beside_config({relative_root!r}))
if not _path.exists(_path.join(data_root, {marker!r})):
    data_root = {root!r}  # this folder has moved, and the data has not
load_from = {load_from}
default_hooks = dict(
{hooks})
{settings}"""


def _names(names: tuple[str, ...]) -> str:
    if len(repr(names)) <= 70:
        return repr(names)
    return "(\n" + textwrap.indent("".join(f"{name!r},\n" for name in names), "    ") + ")"


def _data_root(data: Survey) -> Path:
    """The innermost folder that holds all of the data on the training file's drive."""
    splits = data.splits.values()
    paths = [path for s in splits for path in (Path(s.annotations.path), s.images)]
    folders = [path.parent if path.is_file() else path for path in paths]
    return Path(os.path.commonpath([f for f in folders if f.drive == folders[0].drive]))


def _marker(data: Survey, root: Path, folder: Path) -> str:
    """What shows that the data is in a place. A folder around the config would always be there."""
    train = data.splits["train"]
    if Path(train.annotations.path) == root and folder.is_relative_to(root):
        return relative_path(path_of(train.annotations.images[0], str(train.images)), root)
    return relative_path(train.annotations.path, root)


def _in_root(path: str | Path, root: Path) -> str:
    """As an expression of the config."""
    inner = relative_path(path, root)
    if Path(inner).is_absolute():
        return repr(inner)
    return "data_root" if inner == "." else f"data_root + {'/' + inner!r}"


def base_text(plan: Plan, data: Survey, folder: Path) -> str:
    base, root = copy.deepcopy(plan.base), _data_root(data)
    preset_weights = base.pop("load_from")
    base.pop("data_root")
    # Hooks of one priority run in their order, which mmengine's text would sort.
    hooks = "".join(f"    {name}={hook!r},\n" for name, hook in base.pop("default_hooks").items())
    base.train_dataloader.dataset.known_classes = data.classes
    if plan.start is None:
        load_from = repr(preset_weights)
    elif plan.start.address:
        load_from = repr(plan.start.address)
    else:
        load_from = f"_mmdino.beside_config({WEIGHTS!r})"
    text = BASE.format(
        root=str(root),
        relative_root=relative_path(root, folder),
        marker=_marker(data, root, folder),
        load_from=load_from,
        hooks=hooks,
        settings=base.pretty_text,
    )
    return literal(text)


def _dataset_options(data: Survey, name: str) -> Iterator[str]:
    split, root = data.splits[name], _data_root(data)
    images = "" if split.images == root else relative_path(split.images, root)
    yield "metainfo=metainfo"
    yield "data_root=data_root"
    yield f"data_prefix=dict(img={images!r})"
    yield f"ann_file={_in_root(split.annotations.path, root)}"
    if split.labels:
        yield f"labels=dict({', '.join(f'{key}={value!r}' for key, value in split.labels.items())})"
    if data.hold_out and name != "test":
        yield f"split=dict(hold_out, part={name!r})"
    if split.keep_folders is not None:
        yield f"keep_folders={split.keep_folders}"
    if data.skips_bad_images:
        yield "skip_bad_images=True"


def _evaluator(data: Survey, stage: str, name: str) -> str:
    split, dataset = data.splits[name], f'{stage}_dataloader["dataset"]'
    options = [f'ann_file={dataset}["ann_file"]']
    if split.labels is None:
        return f"{stage}_evaluator = dict({options[0]})\n"
    options += [f'labels={dataset}["labels"]'] * bool(split.labels)
    options.append(f"img_prefix={_in_root(split.images, _data_root(data))}")
    return "".join([f"{stage}_evaluator = dict(\n", *(f"    {x},\n" for x in options), ")\n"])


def user_text(plan: Plan, data: Survey, folder: Path) -> str:
    text = USER_CONFIG.format(
        base=f"{folder.name}/{CONFIG}",
        classes=_names(data.classes),
        sizes=plan.sizes,
        view="a tile" if plan.sizes.tiling else "an image",
    )
    if data.hold_out:
        options = asdict(data.hold_out)
        share = f"val_share={options.pop('val_share')!r}"
        by_folder = ["by_folder=True"] * options.pop("by_folder")
        lists = [f"{key}={_names(tuple(names))}" for key, names in options.items() if names]
        text += HOLD_OUT.format(", ".join([share, *by_folder, *lists]))
    for stage in STAGES:
        name = stage if stage in data.splits else "val"
        lines = _dataset_options(data, name)
        text += LOADER.format(stage=stage, options="".join(f"        {x},\n" for x in lines))
        text += _evaluator(data, stage, name) if stage != "train" else ""
    return literal(text)


def stored_hold_out(config: Path) -> HoldOut | None:
    """That of a config that is about to be replaced. It may be any file, so it is never run."""
    with suppress(OSError, SyntaxError, ValueError, TypeError):
        for line in ast.parse(config.read_bytes()).body:
            match line:
                case ast.Assign([ast.Name("hold_out")], ast.Call(keywords=words)):
                    return HoldOut(**{str(w.arg): ast.literal_eval(w.value) for w in words})
    return None
