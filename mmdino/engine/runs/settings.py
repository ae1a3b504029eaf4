"""Compare the settings of two configs, from text that is parsed and never run."""

import ast
import inspect
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from mmdino.checkpoints.safe_read import CONFIG_TEXT
from mmdino.models.layers import DeformableAttention, DenseAttention, FeedForward
from mmdino.registry import MODELS

Settings = dict[str, Any]
UNSET: Any = type("Unset", (), {"__repr__": lambda _: "unset"})()
LONGEST_VALUE = 60
ATTENTIONS: list[Any] = [DeformableAttention, DenseAttention]
# These say where files are. A moved folder changes them, and the data is compared by content.
LOCATIONS = {"data_root", "ann_file", "data_prefix", "backend_args", "outfile_prefix", "_scope_"}
LOCATIONS |= {"img_prefix"}
# Types that stand for each other.
TWINS = {"LoadImage": "LoadImageFromFile", "SyncBN": "BN"}
# Model options that steer training or choose detections, and leave the network's function alone.
OUTSIDE_THE_NETWORK = re.compile(
    r"\.((semi_)?(train|test)_cfg|dn_cfg|loss_\w+|init_cfg|pretrained|convert_weights|with_cp"
    r"|num_cp|im2col_step|\w*drop\w*|frozen_\w+|norm_eval|requires_grad|batch_augments|inplace"
    r"|sync_cls_avg_factor|look_forward|initial_focus|zero_init_residual"
    r"|non_blocking|pad_size_divisor)\b"
)
# Counts that may be left out, and that the shapes of the weights show in any case.
SHOWN_BY_WEIGHTS = re.compile(
    r"\.(in_channels|num_outs|num_levels|num_feature_levels|embed_dims|num_queries|num_classes)\b"
)


class Change(NamedTuple):
    key: str
    old: Any
    new: Any

    def __str__(self) -> str:
        old, new = (repr(value) for value in (self.old, self.new))
        if max(len(old), len(new)) > LONGEST_VALUE:
            return f"{self.key} changed"
        return f"{self.key} was {old}, and is {new}"

    def is_under(self, *keys: str) -> bool:
        return any(f"{self.key}.".startswith(f"{key}.") for key in keys)

    @property
    def alters_network(self) -> bool:
        """Whether the same weights would compute something else."""
        harmless = OUTSIDE_THE_NETWORK.search(self.key) or SHOWN_BY_WEIGHTS.search(self.key)
        return self.is_under("model", "data_preprocessor") and not harmless


def _value(node: ast.expr) -> Any:
    if isinstance(node, ast.List | ast.Tuple):
        return [_value(item) for item in node.elts]
    if isinstance(node, ast.Dict):
        return {
            str(k and _value(k)): _value(v) for k, v in zip(node.keys, node.values, strict=True)
        }
    if isinstance(node, ast.Call) and getattr(node.func, "id", None) == "dict":
        values = {str(word.arg): _value(word.value) for word in node.keywords}
        given = [_value(argument) for argument in node.args]
        return given[0] | values if given and isinstance(given[0], dict) else values
    if isinstance(node, ast.Call) and getattr(node.func, "id", None) == "float" and node.args:
        return _value(node.args[0])  # as the bare `inf` that mmengine writes
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        return ast.unparse(node)


def parse(text: str | bytes | None) -> Settings | None:
    """The settings in a config as mmengine dumps it, or None if the text is no such thing."""
    try:
        lines = (line for line in ast.parse(text or "").body if isinstance(line, ast.Assign))
        settings = {ast.unparse(line.targets[0]): _value(line.value) for line in lines}
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    return settings if "model" in settings and "_base_" not in settings else None


def stored_in(checkpoint: Mapping[str, Any]) -> Settings | None:
    meta = checkpoint.get("meta") or {}
    text = meta.get(CONFIG_TEXT) or meta.get("cfg")
    return parse(text) if isinstance(text, str) else None


def _plain_type(kind: Any) -> str:
    name = str(kind).rpartition(".")[2]
    name = getattr(MODELS.module_dict.get(name), "__name__", name)  # a class may have two names
    return TWINS.get(name, name)


def _is_default(key: str, part: Settings, name: str, value: Any) -> bool:
    """Whether the part at `key`, whose config leaves an option out, gets this value for it."""
    if not key.startswith("model."):
        return False
    if "type" in part:
        # A detector may give our own parts other defaults than their classes have.
        kinds = [] if "." in (kind := str(part["type"])) else [MODELS.parent.get(kind)]
    else:
        kinds = ATTENTIONS if key.endswith("attn_cfg") else [FeedForward] * key.endswith("ffn_cfg")
    options = (inspect.signature(kind).parameters.get(name) for kind in filter(None, kinds))
    defaults = [o.default for o in options if o is not None and o.default is not o.empty]
    return bool(defaults) and all(
        value == (list(default) if isinstance(default, tuple) else default) for default in defaults
    )


def _changes(key: str, old: Any, new: Any) -> Iterator[Change]:
    if isinstance(old, dict) and isinstance(new, dict):
        for name in sorted((old.keys() | new.keys()) - LOCATIONS):
            values = old.get(name, UNSET), new.get(name, UNSET)
            silent, stated = (old, values[1]) if name in new else (new, values[0])
            if name in silent or not _is_default(key, silent, name, stated):
                yield from _changes(f"{key}.{name}", *values)
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        inner = [
            c
            for i, pair in enumerate(zip(old, new, strict=True))
            for c in _changes(f"{key}.{i}", *pair)
        ]
        is_nested = any(isinstance(item, dict) for item in old)
        yield from inner if is_nested or not inner else [Change(key, old, new)]
    elif key.endswith(".type"):
        if _plain_type(old) != _plain_type(new):
            yield Change(key, old, new)
    elif old != new and not (old in (None, UNSET) and new in (None, UNSET)):
        yield Change(key, old, new)


def changes(old: Settings, new: Settings, *keys: str) -> list[Change]:
    """What differs under these top-level keys."""
    return [c for key in keys for c in _changes(key, old.get(key, UNSET), new.get(key, UNSET))]


def network_changes(old: Settings, new: Settings) -> list[Change]:
    return [c for c in changes(old, new, "model", "data_preprocessor") if c.alters_network]
