"""Checkpoints that mmdet or mmdino wrote. Their tensors already have our names."""

import ast
from pathlib import Path
from typing import Any

from mmdet.datasets import CocoDataset
from mmengine.config import Config

from mmdino import zoo
from mmdino.apis.convert.authors import unknown_layout
from mmdino.apis.convert.records import Converted
from mmdino.checkpoints.contents import UNNAMED, State, classes_in, dataset_meta_in
from mmdino.checkpoints.safe_read import CONFIG_TEXT
from mmdino.checkpoints.threshold import threshold_in
from mmdino.errors import InputError
from mmdino.registry import MODELS, TASK_UTILS, TRANSFORMS
from mmdino.zoo.configs import stretches
from mmdino.zoo.family import recognise
from mmdino.zoo.shapes import config_for

# Building a config calls whatever its `type` fields name, so a stored one may name only our own
# parts and these of mmdet's. Any other part needs the user's own word, through --config.
STOCK_PARTS = frozenset(
    """
    DetDataPreprocessor ResNet ResNetV1d ResNeXt SwinTransformer ChannelMapper
    BN SyncBN GN LN ReLU PReLU GELU SiLU
    FocalLoss CrossEntropyLoss L1Loss SmoothL1Loss IoULoss GIoULoss DIoULoss CIoULoss
    FocalLossCost ClassificationCost BBoxL1Cost IoUCost
    LoadImageFromFile LoadAnnotations Resize FixScaleResize Pad PackDetInputs
    """.split()  # noqa: SIM905
)
LOADERS = ("test_dataloader", "val_dataloader")
# These name other files to load, or the stores to load them from.
DROPPED = ("init_cfg", "pretrained", "backend_args", "file_client_args", "_scope_")


def _is_harmless(kind: str) -> bool:
    name = kind.removeprefix("mmdino.")
    for registry in (MODELS, TASK_UTILS, TRANSFORMS):
        registry.import_from_location()
        if own := registry.module_dict.get(name):
            return own.__module__.startswith("mmdino.") and not hasattr(own, "fetches_weights")
    return name in STOCK_PARTS


def _literal(node: ast.expr) -> Any:
    if isinstance(node, ast.List):
        return [_literal(item) for item in node.elts]
    if not (isinstance(node, ast.Call) and getattr(node.func, "id", None) == "dict"):
        value = ast.literal_eval(node)
        if "{" in ast.unparse(node) and not isinstance(value, str):
            raise ValueError("a dict in braces")
        return value
    values = {word.arg: _literal(word.value) for word in node.keywords if word.arg not in DROPPED}
    if node.args or not _is_harmless(str(values.get("type", "BN"))):
        raise ValueError(f"the part {values.get('type')!r}")
    return values


def _stored_settings(text: str) -> tuple[dict[str, Any], list[Any]]:
    """The model and its test pipeline, from config text that is parsed and never run."""
    try:
        assigned = {
            ast.unparse(line.targets[0]): line.value
            for line in ast.parse(text).body
            if isinstance(line, ast.Assign)
        }
        loaders = [assigned[name] for name in LOADERS if name in assigned]  # either may be None
        words = [n for loader in loaders for n in ast.walk(loader) if isinstance(n, ast.keyword)]
        pipeline = next(word.value for word in words if word.arg == "pipeline")
        return _literal(assigned["model"]), _literal(pipeline)
    except (SyntaxError, ValueError, KeyError, StopIteration) as error:
        raise InputError(
            f"Its stored config has more than mmdino will take from a checkpoint ({error}). "
            "Give the config that it was trained with, as --config."
        ) from error


def from_mmdet(state: State, checkpoint: dict[str, Any], config_file: Path | None) -> Converted:
    meta = checkpoint.get("meta") or {}
    has_config, family = config_file is not None or meta.get(CONFIG_TEXT), recognise(state)
    if family is None and not has_config:
        raise unknown_layout(state)
    # A stored config brings its own model, and needs only the rest of a base.
    base = family or next(iter(zoo.FAMILIES.values()))
    if has_config:
        config = zoo.load(base.config)
    elif base.configure is not None:
        raise InputError(
            f"It stores no config, and the tensors of our {base.name} do not show its points, "
            "activations or images. Give its config as --config; a model folder's is config.py."
        )
    else:
        config = config_for(base, state, heads=8)
    converted = Converted("mmdet's", config, state)
    converted.dataset_meta = dataset_meta_in(checkpoint)
    converted.threshold = threshold_in(checkpoint)
    if has_config:
        if config_file is None:
            config.model, pipeline = _stored_settings(meta[CONFIG_TEXT])
        else:
            given = Config.fromfile(config_file)
            config.model, pipeline = given.model, zoo.test_pipeline(given)
            zoo.add_imports(config, given)
        config.test_pipeline = pipeline
        config.val_dataloader.dataset.pipeline = config.test_dataloader.dataset.pipeline = pipeline
        zoo.make_ours(config.model)
        for tested in stretches(pipeline):  # a model of one size must go on training at that size
            for step in stretches([config.train_pipeline, config.train_dataloader]):
                step.scale = tested.get("scale") or step.scale
    else:
        unseen = "positional encoding, heads"
        if "query_embedding.weight" not in state:
            unseen += ", number of queries"
        converted.assumed.append(
            f"the {unseen} and image size of mmdet's base config (else give --config)"
        )
    rows = config.model.bbox_head.num_classes
    if names := classes_in(checkpoint):
        converted.classes = names
    elif rows == len(CocoDataset.METAINFO["classes"]):
        converted.classes = CocoDataset.METAINFO["classes"]
        converted.assumed.append("that its 80 classes are COCO's")
    else:
        converted.classes = [UNNAMED.format(row) for row in range(rows)]
    return converted
