"""The op at decoder size, with less and less of Python around its kernel.

In a CUDA graph, only the kernels are left. A rehearsal on the CPU has the other arms, on Numba.
"""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import torch
from attention_op import CASES, make_inputs, subjects
from workbench import DEVICE, IS_REHEARSAL

from mmdino.apis.benchmark.timing import describe_hardware, interleave, timed
from mmdino.ops import select_kernel
from mmdino.ops.layout import build_layout

REPEATS, IMAGES = 20, 2
Work = Callable[[], Any]


def repeated(work: Work) -> None:
    for _ in range(REPEATS):
        work()


def in_a_graph(work: Work) -> Work:
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream):
        work()
    with torch.cuda.graph(graph, stream=stream):
        work()
    return graph.replay


def compare(backward: bool) -> None:
    shapes, queries = CASES["tiny" if IS_REHEARSAL else "decoder"]
    assert queries is not None
    inputs = [tensor.to(DEVICE) for tensor in make_inputs(shapes, queries, IMAGES)]
    grad = torch.randn(IMAGES * queries, inputs[0][0, 0].numel(), device=DEVICE)
    layout = build_layout((shapes,) * IMAGES, (queries,) * IMAGES, DEVICE, select_kernel(DEVICE))
    kernel = import_module(f"mmdino.ops.{layout.kernel}_kernel")
    value, *samples = (tensor.flatten(0, 1).contiguous() for tensor in inputs)
    packed = value, layout.levels, layout.owners, *samples, None

    def through(op: Any, leaves: list[torch.Tensor]) -> None:
        output = op(*leaves)
        if backward:
            torch.autograd.grad(output, leaves, grad.view_as(output))

    def directly() -> None:
        output = kernel.forward(*packed)
        if backward:
            kernel.backward(grad, output, *packed)

    ops, arms = subjects(shapes, DEVICE), dict[str, Work]()
    for name in ("mmcv", "mmdino"):
        leaves = [tensor.detach().requires_grad_(backward) for tensor in inputs]
        arms[name] = partial(repeated, partial(through, ops[name], leaves))
    arms["mmdino's kernel, called directly"] = partial(repeated, directly)
    if not IS_REHEARSAL:
        arms |= {f"{name}, in a graph": in_a_graph(arms[name]) for name in ("mmcv", "mmdino")}

    def seconds(work: Work, step: int) -> float:
        return timed(work, DEVICE) / REPEATS

    times = interleave({name: partial(seconds, arm) for name, arm in arms.items()}, 15, warmup=2)
    for name, timing in times.items():
        gain = times["mmcv"].median / timing.median
        print("With backward" if backward else "Forward", name, timing, f"{gain:.2f}x", sep=" | ")


def main() -> None:
    torch.manual_seed(0)
    print(describe_hardware(DEVICE), "Pass | Arm | ms | mmcv's time over this", sep="\n")
    for backward in (False, True):
        compare(backward)


if __name__ == "__main__":
    main()
