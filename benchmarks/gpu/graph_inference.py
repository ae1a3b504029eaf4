"""DINO-R50 on one image: from CUDA graphs, eager, and stock's, with the same weights.

A step goes from what a data loader gives to detections on the host. Images have COCO's usual
formats. A rehearsal on the CPU has no graphs, and runs the network again in their place.
"""

from argparse import ArgumentParser
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from workbench import DEVICE, IS_REHEARSAL, dino

from mmdino.apis.benchmark.timing import describe_hardware, interleave, timed
from mmdino.apis.detect.cuda_graphs import CudaGraphs
from mmdino.utils.fixed_weights import Store, fixed_weights

STEPS = 2 if IS_REHEARSAL else 40


def compare(precision: str) -> None:
    ours, stock = (dino(stock, precision) for stock in (False, True))
    ours.use(None)
    batches = [ours.testing.for_inference(step, 1)() for step in range(STEPS)]
    model = ours.model.eval()
    graphs = CudaGraphs(model, capture=lambda run, _: run) if IS_REHEARSAL else CudaGraphs(model)
    derived: Store = {}

    def eager(*batch: Any) -> Any:
        with fixed_weights(derived):
            return model.predict(*batch)

    arms: dict[str, Callable[..., Any]] = {"graphs": graphs.predict, "eager": eager}
    if precision != "bfloat16":  # which mmcv's op refuses
        arms["stock"] = stock.model.eval().predict

    @torch.no_grad()
    def detect(predict: Callable[..., Any], step: int) -> Any:
        with torch.autocast(DEVICE.type, ours.half, enabled=ours.half is not None):
            data = model.data_preprocessor(batches[step % STEPS])
            return predict(data["inputs"], data["data_samples"])[0].pred_instances.cpu()

    def seconds(predict: Callable[..., Any], step: int) -> float:
        return timed(partial(detect, predict, step), DEVICE)

    steps = {name: partial(seconds, predict) for name, predict in arms.items()}
    # Eager goes first, so that the captures are not charged with cuDNN's plans.
    first = {name: sum(map(steps[name], range(2 * STEPS))) for name in reversed(steps)}
    times = interleave(steps, STEPS, warmup=0)
    for name, timing in times.items():
        gap = (detect(arms[name], 0).scores - detect(arms["eager"], 0).scores).abs().max()
        ratio = timing.median / times["graphs"].median
        print(
            precision, name, timing, f"{ratio:.2f}x", f"{first[name]:.2f}", f"{gap:.0e}", sep=" | "
        )
    shapes = {batch["inputs"][0].shape for batch in batches}
    reserved = torch.cuda.memory_reserved() / 1e9
    print(f"{len(graphs)} graphs for {len(shapes)} shapes. All arms reserve {reserved:.1f} GB.")


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("precisions", nargs="+", choices=["float32", "tf32", "float16", "bfloat16"])
    precisions = parser.parse_args().precisions
    print(describe_hardware(DEVICE))
    print(
        f"Precision | Arm | ms | Over graphs | The first {2 * STEPS} images, s | Scores, off eager"
    )
    for precision in precisions:
        compare(precision)


if __name__ == "__main__":
    main()
