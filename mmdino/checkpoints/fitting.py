"""Keep all of a checkpoint that a model with other classes or queries can use."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from mmdet.datasets import CocoDataset
from torch import Tensor

from mmdino.checkpoints.contents import State

BY_CLASS = re.compile(r"bbox_head\.(fc_cls|cls_branches)\.|dn_query_generator\.label_embedding\.")
UNKNOWN_OF_HEAD = re.compile(r"bbox_head\.(?!(fc_cls|cls_branches|fc_reg|reg_branches|reg_ffn)\.)")
BY_QUERY = ("query_embedding.weight", "anchor_embedding.weight")
# Buffers that a model makes for itself, and that other code bases may not store.
DERIVED = ("num_batches_tracked", "relative_position_index")
SAME_BACKBONE = 0.9  # the least share of tensors that fit

Names = Sequence[str]
# The tensors that grow with the classes. Each has the axis that holds one entry a class, or None if
# its entries cannot be told apart.
ClassAxes = Mapping[str, int | None]


@dataclass
class Fit:
    state: State  # for the whole model, with its own values where the checkpoint had none
    loaded: int = 0  # numbers taken from the checkpoint
    fresh: list[str] = field(default_factory=list)  # tensors left as they were
    spare: State = field(default_factory=dict)  # of the checkpoint, with no place in the model
    stored_classes: int | None = None
    new_classes: list[str] = field(default_factory=list)
    queries: tuple[int, int] | None = None  # stored and wanted, if they differ


def without_prefix(stored: State, own: State) -> State:
    """Undo a wrapper's prefix, such as Lightning's `model.`."""
    prefixes = Counter(
        name[:start]
        for name in stored
        for start in (0, *(dot.end() for dot in re.finditer(r"\.", name)))
        if name[start:] in own
    )
    prefix = max(prefixes, key=prefixes.__getitem__, default="")
    return {name.removeprefix(prefix): tensor for name, tensor in stored.items()}


def likely_class_axes(own: State, classes: int) -> dict[str, int | None]:
    """Those of our own models, and any other tensor of the head that has a row for each class."""
    axes: dict[str, int | None] = {name: 0 for name in own if BY_CLASS.match(name)}
    others = {name: x for name, x in own.items() if UNKNOWN_OF_HEAD.match(name) and x.dim()}
    # So many rows may as well be the numbers of a box, or the width of a hidden layer.
    doubtful = {4, *(x.shape[1] for n, x in others.items() if x.dim() > 1 and n.endswith("weight"))}
    for name, tensor in others.items():
        if len(tensor) in (classes, classes + 1):
            axes[name] = None if len(tensor) in doubtful else 0
    return axes


def stored_class_count(
    stored: State, own: State, count: int, axes: ClassAxes | None = None
) -> int | None:
    """Rows past a model's `count` classes, "no object" or "unknown", are in both or in neither."""
    for name, axis in (likely_class_axes(own, count) if axes is None else axes).items():
        if axis is not None and name in stored and stored[name].dim() == own[name].dim():
            return stored[name].shape[axis] - (own[name].shape[axis] - count)
    return None


def row_names(names: Names | None, rows: int | None) -> Names | None:
    """mmdet stores COCO's names in any run that gave it none, whatever the size of the head."""
    if names is not None and len(names) == rows:
        return names
    coco = CocoDataset.METAINFO["classes"]
    return coco if rows == len(coco) else None


def _pair_rows(names: Names | None, rows: int, wanted: Names) -> dict[int, int]:
    """The stored row of each wanted class that has one."""
    if names is None:
        return {row: row for row in range(rows)} if rows == len(wanted) else {}
    places = {name.casefold(): row for row, name in enumerate(names)}
    places |= {name: row for row, name in enumerate(names)}
    found = (
        (row, places.get(name, places.get(name.casefold()))) for row, name in enumerate(wanted)
    )
    return {row: place for row, place in found if place is not None}


def _copy_rows(stored: Tensor, own: Tensor, rows: dict[int, int], axis: int) -> Tensor:
    mixed = own.to(stored.device, copy=True)
    mixed.movedim(axis, 0)[list(rows)] = stored.movedim(axis, 0)[list(rows.values())].to(own.dtype)
    return mixed


def _agree_but_for(axis: int, first: Tensor, second: Tensor) -> bool:
    shapes = ((x.dim(), x.shape[:axis], x.shape[axis + 1 :]) for x in (first, second))
    return next(shapes) == next(shapes)


def fit(
    stored: State, own: State, names: Names | None, wanted: Names, axes: ClassAxes | None = None
) -> Fit:
    """`names` are those of the stored class rows. With none, equal counts of rows pair in order."""
    axes = likely_class_axes(own, len(wanted)) if axes is None else axes
    result = Fit(dict(own), spare={n: t for n, t in stored.items() if n not in own})
    count = result.stored_classes = stored_class_count(stored, own, len(wanted), axes)
    classes = {} if count is None else _pair_rows(names, count, wanted)
    if count is not None:
        result.new_classes = [name for row, name in enumerate(wanted) if row not in classes]
    in_order = count is None or list(map(classes.get, range(len(wanted)))) == list(range(count))
    usable = _without_other_backbone(stored, own)
    for name, tensor in own.items():
        source, axis, rows = usable.get(name), axes.get(name) or 0, None
        if source is None or not _agree_but_for(axis, source, tensor):
            pass
        elif name in axes and count is not None and not in_order:
            extra = tensor.shape[axis] - len(wanted)
            if axes[name] is not None and source.shape[axis] == count + extra:
                rows = classes | {row: row for row in range(-extra, 0)}
        elif source.shape == tensor.shape:
            result.state[name] = source
            result.loaded += source.numel()
            continue
        elif name in BY_QUERY:
            result.queries = len(source), len(tensor)
            rows = {row: row for row in range(min(result.queries))}
        if source is not None and rows is not None:
            result.state[name] = _copy_rows(source, tensor, rows, axis)
            result.loaded += len(rows) * tensor.select(axis, 0).numel()
        elif not name.endswith(DERIVED):
            result.fresh.append(name)
    return result


def _without_other_backbone(stored: State, own: State) -> State:
    """A few layers of a ResNet-50 fit a ResNet-18, and would spoil its pretrained weights."""
    names = [name for name in own if name.startswith("backbone.") and not name.endswith(DERIVED)]
    fitting = sum(name in stored and stored[name].shape == own[name].shape for name in names)
    if fitting >= SAME_BACKBONE * len(names):
        return stored
    return {name: tensor for name, tensor in stored.items() if not name.startswith("backbone.")}
