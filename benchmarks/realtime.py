"""D-FINE and RT-DETR beside transformers' models, with the same weights, at 640x640.

Inference starts from a decoded 640x480 image. Ours is all of `Detector`. transformers is timed as
its model alone, and with its image processor before and after.
"""

import time
from argparse import ArgumentParser
from collections.abc import Callable
from multiprocessing import get_context
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
import transformers
from mmdet.structures import DetDataSample
from mmengine.optim import build_optim_wrapper
from mmengine.registry import init_default_scope
from mmengine.structures import InstanceData
from PIL import Image
from transformers_models import blotches, transformers_model

import mmdino
from mmdino import zoo
from mmdino.apis.benchmark.timing import describe_hardware, interleave
from mmdino.apis.convert import convert
from mmdino.apis.convert.model_folder import write_model_folder
from mmdino.utils.boxes import to_corners

SIDE, BOX_COUNTS, THRESHOLD = 640, (7, 3, 12, 6), 0.5
Steps = dict[str, Callable[[], Any]]


def _photo() -> Image.Image:
    return Image.fromarray((blotches(1, 480, 640)[0] * 255).byte().permute(1, 2, 0).numpy())


def _truth() -> list[tuple[torch.Tensor, torch.Tensor]]:
    torch.manual_seed(0)
    low, spread = torch.tensor([0.3, 0.3, 0.05, 0.05]), torch.tensor([0.4, 0.4, 0.4, 0.4])
    return [(torch.randint(80, (n,)), low + spread * torch.rand(n, 4)) for n in BOX_COUNTS]


def ours(folder: Path) -> Steps:
    detector, photo = mmdino.Detector(folder / "ours", score_thr=THRESHOLD), _photo()
    converted = convert(str(folder))
    model = zoo.build(converted.config.model, converted.state).train()
    init_default_scope("mmdet")
    optimiser = build_optim_wrapper(model, converted.config.optim_wrapper)
    images = blotches(len(BOX_COUNTS), SIDE, SIDE)
    samples = [
        DetDataSample(
            gt_instances=InstanceData(labels=labels, bboxes=to_corners(boxes) * SIDE),
            metainfo={"img_shape": (SIDE, SIDE)},
        )
        for labels, boxes in _truth()
    ]

    def train() -> None:
        optimiser.update_params(model.parse_losses(model.loss(images, samples))[0])

    return {"Detector": lambda: detector(photo), "training": train}


def theirs(folder: Path) -> Steps:
    transformers.logging.disable_progress_bar()
    model = transformers.AutoModelForObjectDetection.from_pretrained(folder)
    processor, photo = transformers.RTDetrImageProcessor(), _photo()
    optimiser = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)
    images = blotches(len(BOX_COUNTS), SIDE, SIDE)
    labels = [{"class_labels": labels, "boxes": boxes} for labels, boxes in _truth()]

    @torch.inference_mode()
    def whole() -> Any:
        outputs = model(**processor(photo, return_tensors="pt"))
        return processor.post_process_object_detection(outputs, THRESHOLD, [photo.size[::-1]])

    def train() -> None:
        model.train()(images, labels=labels).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimiser.step()
        optimiser.zero_grad()

    alone = torch.inference_mode()(lambda: model(images[:1]))
    return {"model": alone, "with processor": whole, "training": train}


def _serve(side: Callable[[Path], Steps], folder: Path, pipe: Connection) -> None:
    steps = side(folder)
    for name in iter(pipe.recv, None):
        start = time.perf_counter()
        steps[name]()
        pipe.send(time.perf_counter() - start)


def compare(name: str, steps: int, training_steps: int) -> None:
    """Each side has its own process, so that neither changes the other's heap."""
    context, pipes = get_context("spawn"), {}
    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        transformers_model(name).save_pretrained(folder)
        write_model_folder(convert(temporary), folder / "ours")
        for side in (ours, theirs):
            pipes[side], far_end = context.Pipe()
            context.Process(target=_serve, args=(side, folder, far_end), daemon=True).start()
            far_end.close()

        def step(side: Any, work: str) -> Callable[[int], float]:
            def run(_: int) -> float:
                pipes[side].send(work)
                return pipes[side].recv()

            return run

        for works, count, warmup in (
            ([(ours, "Detector"), (theirs, "model"), (theirs, "with processor")], steps, 3),
            ([(ours, "training"), (theirs, "training")], training_steps, 1),
        ):
            times = (
                interleave({work: step(*work) for work in works}, count, warmup) if count else {}
            )
            for (side, work), timing in times.items():
                gain = timing.median / times[works[0]].median
                label = "mmdino" if side is ours else "transformers"
                print(f"{name}, {label}, {work}: {timing} ms, {gain:.2f}x", flush=True)
        for pipe in pipes.values():
            pipe.send(None)


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["dfine-s"], help="as dfine-n or rtdetrv2-r18")
    parser.add_argument("--steps", type=int, default=15)
    parser.add_argument("--training-steps", type=int, default=5, help="of four images; 0 for none")
    args = parser.parse_args()
    transformers.logging.disable_progress_bar()
    print(describe_hardware(torch.device("cpu")))
    for name in args.names:
        compare(name, args.steps, args.training_steps)


if __name__ == "__main__":
    main()
