"""The op against its peers, for DINO-R50's pyramid of an 800x1333 image.

Peers that are not installed are left out: torch-ms-deform-attn (CPU) and deformops (GPU).
"""

from argparse import ArgumentParser
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from mmdino.apis.benchmark.timing import describe_hardware, interleave, timed
from mmdino.ops import multi_scale_deformable_attention
from mmdino.utils.runtime import default_device

Shapes = tuple[tuple[int, int], ...]
Op = Callable[[Tensor, Tensor, Tensor], Tensor]
PYRAMID = ((100, 167), (50, 84), (25, 42), (13, 21))
CASES = {"encoder": (PYRAMID, None), "decoder": (PYRAMID, 1100), "tiny": (((8, 8), (4, 4)), 10)}


def make_inputs(shapes: Shapes, queries: int | None, images: int) -> list[Tensor]:
    """An encoder's points lie a few cells from their query; a decoder's, within a random box."""
    samples = 8, len(shapes), 4
    if queries is None:
        axes = (((torch.arange(n) + 0.5) / n for n in shape) for shape in shapes)
        centres = torch.cat([torch.cartesian_prod(*pair).flip(1) for pair in axes])
        spread = 2.5 / torch.tensor(shapes).flip(1)[:, None]
    else:
        centres, spread = torch.rand(queries, 2), torch.rand(queries, 1, 1, 1, 2) * 0.15
    noise = torch.randn(images, len(centres), *samples, 2)
    weights = torch.randn(images, len(centres), 8, len(shapes) * 4).softmax(-1)
    value = torch.randn(images, sum(h * w for h, w in shapes), 8, 32)
    return [value, centres[:, None, None, None] + noise * spread, weights.view(noise.shape[:-1])]


def subjects(shapes: Shapes, device: torch.device) -> dict[str, Op]:
    from mmcv.ops import multi_scale_deform_attn as mmcv

    sizes = torch.tensor(shapes, device=device)
    starts = sizes.prod(1).cumsum(0) - sizes.prod(1)
    ops: dict[str, Op] = {"mmdino": lambda v, *a: multi_scale_deformable_attention(v, shapes, *a)}
    if device.type == "cpu":
        ops["mmcv"] = lambda v, *a: mmcv.multi_scale_deformable_attn_pytorch(v, shapes, *a)
        if find_spec("torch_ms_deform_attn"):
            from torch_ms_deform_attn import ms_deform_attn

            ops["torch-ms-deform-attn"] = lambda v, *a: ms_deform_attn(v, sizes, starts, *a)
        return ops
    function = mmcv.MultiScaleDeformableAttnFunction
    ops["mmcv"] = lambda v, *a: function.apply(v, sizes, starts, *a, 64)
    if find_spec("deformops"):
        from deformops.registry import msda

        ops["deformops"] = lambda v, xy, w: msda(v, sizes, starts, xy, w.flatten(3))
    return ops


def seconds(op: Op, inputs: list[Tensor], grad: Tensor | None, repeats: int, step: int) -> float:
    def work() -> None:
        with torch.set_grad_enabled(grad is not None):
            for _ in range(repeats):
                output = op(*inputs)
                if grad is not None:
                    torch.autograd.grad(output, inputs, grad.view_as(output))

    return timed(work, inputs[0].device) / repeats


def compare(case: str, dtype: torch.dtype, device: torch.device) -> None:
    (shapes, queries), on_gpu = CASES[case], device.type == "cuda"
    value, locations, weights = make_inputs(shapes, queries, images=2 if on_gpu else 1)
    exact = multi_scale_deformable_attention(value, shapes, locations, weights)
    inputs = [value.to(device, dtype), locations.to(device), weights.to(device, dtype)]
    ops: dict[str, Any] = {}
    for name, op in subjects(shapes, device).items():
        # The peers take one type for all; ours keeps its locations in float32.
        own = [(x if name == "mmdino" else x.to(dtype)).detach().requires_grad_() for x in inputs]
        if (name, dtype) != ("mmcv", torch.bfloat16):  # which it refuses
            error = (op(*own).detach().cpu().view_as(exact) - exact).norm() / exact.norm()
            ops[name] = op, own, error
    repeats = 10 if on_gpu or case == "tiny" else 1
    forward, both = (
        interleave(
            {name: partial(seconds, op, own, grad, repeats) for name, (op, own, _) in ops.items()},
            steps=9,
            warmup=1,
        )
        for grad in (None, torch.randn_like(exact).to(device, dtype))
    )
    for name, (_, _, error) in ops.items():
        cells = (f"{t[name]} {t[name].median / t['mmdino'].median:.2f}x" for t in (forward, both))
        print(case, dtype, name, *cells, f"{error:.0e}", sep=" | ", flush=True)


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--device", default=default_device())
    device = torch.device(parser.parse_args().device)
    torch.manual_seed(0)
    print(describe_hardware(device))
    print("Case | Type | Op | Forward, ms and over ours | With backward | Relative error")
    halves = [torch.float16, torch.bfloat16] if device.type == "cuda" else []
    for case in CASES:
        for dtype in (torch.float32, *halves):
            compare(case, dtype, device)


if __name__ == "__main__":
    main()
