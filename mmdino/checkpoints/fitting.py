"""Keep all of a checkpoint that a model with other classes or queries can use."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from mmdet.datasets import CocoDataset
from torch import Tensor

from mmdino.checkpoints.contents import State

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


def stored_class_count(stored: State, own: State, count: int, axes: ClassAxes) -> int | None:
    """Rows past a model's `count` classes, "no object" or "unknown", are in both or in neither."""
    for name, axis in axes.items():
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
    stored = {name.casefold(): row for row, name in enumerate(names)}
    stored |= {name: row for row, name in enumerate(names)}
    sources = (stored.get(name, stored.get(name.casefold())) for name in wanted)
    return {row: source for row, source in enumerate(sources) if source is not None}


def _copy_rows(stored: Tensor, own: Tensor, rows: dict[int, int], axis: int) -> Tensor:
    mixed = own.to(stored.device, copy=True)
    mixed.movedim(axis, 0)[list(rows)] = stored.movedim(axis, 0)[list(rows.values())].to(own.dtype)
    return mixed


def _agree_but_for(axis: int, first: Tensor, second: Tensor) -> bool:
    shapes = ((x.dim(), x.shape[:axis], x.shape[axis + 1 :]) for x in (first, second))
    return next(shapes) == next(shapes)


def fit(
    stored: State,
    own: State,
    names: Names | None,
    wanted: Names,
    axes: ClassAxes,
    by_query: Collection[str] = (),
) -> Fit:
    """`names` are those of the stored class rows. With none, equal counts of rows pair in order.

    `by_query` names the tensors that have a row for each query.
    """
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
        elif name in by_query:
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
