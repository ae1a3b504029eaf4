"""Deformable attention in plain PyTorch: the definition that the kernels must meet."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from mmdino.ops.layout import Layout, Points, Shapes, WholeLayout
from mmdino.utils.runtime import full_precision, upload, widen

BatchedOp = Callable[[Tensor, Shapes, Tensor, Tensor, Points], Tensor]


def attend(
    value: Tensor, shapes: Shapes, locations: Tensor, weights: Tensor, points: Points = ()
) -> Tensor:
    """(B, S, H, D) values, (B, Q, H, L, P, 2) locations, (B, Q, H, L, P) weights -> (B, Q, H*D)."""
    images, _, heads, width = value.shape
    # Beyond -1 or 2 nothing is sampled, and grid_sample is undefined for non-finite input.
    grids = 2 * locations.nan_to_num(nan=-1.0).clamp(-1, 2) - 1
    grids, weights = grids.transpose(1, 2).flatten(0, 1), weights.transpose(1, 2).flatten(0, 1)
    maps = value.permute(0, 2, 3, 1).flatten(0, 1).split([h * w for h, w in shapes], dim=2)
    total = value.new_zeros(())
    by_level = (x.split(points, 2) if points else x.unbind(2) for x in (grids, weights))
    for cells, shape, grid, shares in zip(maps, shapes, *by_level, strict=True):
        samples = F.grid_sample(cells.unflatten(2, shape), grid, align_corners=False)
        total = total + (samples * shares[:, None]).sum(-1)
    return total.reshape(images, heads * width, -1).transpose(1, 2)


def _resolve(
    sizes: Tensor, offsets: Tensor, logits: Tensor, anchors: Tensor, points: Points = ()
) -> tuple[Tensor, Tensor]:
    """`sizes` are the (R or 1, L, 2) widths and heights of each query's levels."""
    anchors, shape = anchors[:, None, None, None], logits.shape
    counts: Tensor | int = offsets.shape[-2]
    if points:  # treat each point as a level of its own
        levels = [level for level, count in enumerate(points) for _ in range(count)]
        sizes = torch.stack([sizes[:, level] for level in levels], 1)
        counts = upload([[[points[level]]] for level in levels], anchors.dtype, anchors.device)
        offsets, logits = offsets[..., None, :], logits[..., None]
    if anchors.shape[-1] == 4:
        step = anchors[..., 2:] / (2 * counts)
    else:
        step = 1 / sizes[:, None, :, None].to(anchors.dtype)
    weights = widen(logits).flatten(-2).softmax(-1).view(shape)
    return (anchors[..., :2] + offsets * step).reshape(*shape, 2), weights


def resolve(
    layout: Layout, offsets: Tensor, logits: Tensor, anchors: Tensor, points: Points = ()
) -> tuple[Tensor, Tensor]:
    """Turn offsets from anchors into locations, and logits into weights."""
    return _resolve(
        layout.levels[layout.owners.long(), :, 1:].flip(-1), offsets, logits, anchors, points
    )


def attend_whole(
    value: Tensor,
    layout: WholeLayout,
    offsets: Tensor,
    logits: Tensor,
    anchors: Tensor,
    points: Points = (),
) -> Tensor:
    """The packed op in operators that ONNX has."""
    sizes = torch.cat([value.new_full((1,), side) for h, w in layout.shapes for side in (w, h)])
    locations, weights = _resolve(sizes.view(1, -1, 2), offsets, logits, anchors, points)
    value, locations, weights = (
        packed.unflatten(0, (layout.images, -1)) for packed in (value, locations, weights)
    )
    return attend(value, layout.shapes, locations, weights, points).flatten(0, 1)


def attend_packed(
    op: BatchedOp,
    value: Tensor,
    layout: Layout,
    locations: Tensor,
    weights: Tensor,
    points: Points = (),
) -> Tensor:
    """Run an op that takes one set of level shapes on images that each have their own."""
    wide = widen(value)
    locations, weights = locations.to(wide.dtype), weights.to(wide.dtype)
    with full_precision(value.device):
        if len(set(zip(layout.shapes, layout.query_counts, strict=True))) == 1:
            wide, locations, weights = (
                packed.unflatten(0, (len(layout.shapes), -1))
                for packed in (wide, locations, weights)
            )
            return (
                op(wide, layout.shapes[0], locations, weights, points).flatten(0, 1).to(value.dtype)
            )
        images = zip(
            wide.split([sum(h * w for h, w in shapes) for shapes in layout.shapes]),
            layout.shapes,
            locations.split(list(layout.query_counts)),
            weights.split(list(layout.query_counts)),
            strict=True,
        )
        outputs = [op(v[None], shapes, xy[None], w[None], points)[0] for v, shapes, xy, w in images]
        return torch.cat(outputs).to(value.dtype)
