"""D-FINE and RT-DETR beside transformers' models, with the same weights, at 640x640.

Inference starts from a decoded 640x480 image. Ours is all of `Detector`. transformers is timed as
its model alone, and with its image processor before and after. On a GPU, our model alone is timed
too, eager and from a CUDA graph, up to its detections.
"""

from argparse import ArgumentParser
from collections.abc import Callable
from functools import partial
from multiprocessing import get_context
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
import transformers
from mmdet.structures import DetDataSample
from mmengine.logging import MMLogger
from mmengine.optim import build_optim_wrapper
from mmengine.registry import init_default_scope
from mmengine.structures import InstanceData
from PIL import Image
from transformers_models import blotches, transformers_model

import mmdino
from mmdino import zoo
from mmdino.apis.benchmark.timing import describe_hardware, interleave, timed
from mmdino.apis.convert import convert
from mmdino.apis.convert.model_folder import write_model_folder
from mmdino.apis.detect.cuda_graphs import CudaGraphs
from mmdino.utils.boxes import to_corners
from mmdino.utils.fixed_weights import Store, fixed_weights

SIDE, BOX_COUNTS, THRESHOLD = 640, (7, 3, 12, 6), 0.5
Steps = dict[str, Callable[[], Any]]


def _photo() -> Image.Image:
    return Image.fromarray((blotches(1, 480, 640)[0] * 255).byte().permute(1, 2, 0).numpy())


def _truth(device: torch.device) -> list[tuple[torch.Tensor, torch.Tensor]]:
    torch.manual_seed(0)
    low, spread = torch.tensor([0.3, 0.3, 0.05, 0.05]), torch.tensor([0.4, 0.4, 0.4, 0.4])
    truth = [(torch.randint(80, (n,)), low + spread * torch.rand(n, 4)) for n in BOX_COUNTS]
    return [(labels.to(device), boxes.to(device)) for labels, boxes in truth]


def _models_alone(model: Any, image: torch.Tensor) -> Steps:
    samples, graphs = [DetDataSample(metainfo={"img_shape": (SIDE, SIDE)})], CudaGraphs(model)
    derived: Store = {}

    def eager() -> None:
        with fixed_weights(derived):
            model.predict(image, samples)

    return {"model": eager, "model, CUDA graph": lambda: graphs.predict(image, samples)}


def ours(folder: Path, device: torch.device) -> Steps:
    load = partial(mmdino.Detector, folder / "ours", score_thr=THRESHOLD, device=device)
    detector, photo, converted = load(), _photo(), convert(str(folder))
    model = zoo.build(converted.config.model, converted.state).to(device).train()
    init_default_scope("mmdet")
    MMLogger.get_current_instance().setLevel("WARNING")  # it would list every parameter
    optimiser = build_optim_wrapper(model, converted.config.optim_wrapper)
    images = blotches(len(BOX_COUNTS), SIDE, SIDE).to(device)
    samples = [
        DetDataSample(
            gt_instances=InstanceData(labels=labels, bboxes=to_corners(boxes) * SIDE),
            metainfo={"img_shape": (SIDE, SIDE)},
        )
        for labels, boxes in _truth(device)
    ]

    def train() -> None:
        optimiser.update_params(model.parse_losses(model.loss(images, samples))[0])

    alone = _models_alone(load().model, images[:1]) if device.type == "cuda" else {}
    return {"Detector": lambda: detector(photo), "training": train, **alone}


def theirs(folder: Path, device: torch.device) -> Steps:
    transformers.logging.disable_progress_bar()
    model = transformers.AutoModelForObjectDetection.from_pretrained(folder).to(device)
    processor, photo = transformers.RTDetrImageProcessor(), _photo()
    optimiser = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)
    images = blotches(len(BOX_COUNTS), SIDE, SIDE).to(device)
    labels = [{"class_labels": labels, "boxes": boxes} for labels, boxes in _truth(device)]

    @torch.inference_mode()
    def whole() -> Any:
        outputs = model(**processor(photo, return_tensors="pt").to(device))
        return processor.post_process_object_detection(outputs, THRESHOLD, [photo.size[::-1]])

    def train() -> None:
        model.train()(images, labels=labels).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimiser.step()
        optimiser.zero_grad()

    alone = torch.inference_mode()(lambda: model(images[:1]))
    return {"model": alone, "with processor": whole, "training": train}


def _serve(
    side: Callable[..., Steps], folder: Path, device: torch.device, pipe: Connection
) -> None:
    steps = side(folder, device)
    for name in iter(pipe.recv, None):
        pipe.send(timed(steps[name], device))


def compare(name: str, device: torch.device, steps: int, training_steps: int) -> None:
    """Each side has its own process, so that neither changes the other's heap."""
    context, pipes = get_context("spawn"), {}
    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        transformers_model(name).save_pretrained(folder)
        write_model_folder(convert(temporary), folder / "ours")
        for side in (ours, theirs):
            pipes[side], far_end = context.Pipe()
            context.Process(
                target=_serve, args=(side, folder, device, far_end), daemon=True
            ).start()
            far_end.close()

        def step(side: Any, work: str) -> Callable[[int], float]:
            def run(_: int) -> float:
                pipes[side].send(work)
                return pipes[side].recv()

            return run

        inference = [(ours, "Detector"), (theirs, "model"), (theirs, "with processor")]
        if device.type == "cuda":
            inference = [(ours, "model, CUDA graph"), (ours, "model"), *inference]
        for works, count, warmup in (
            (inference, steps, 3),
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
    parser.add_argument("--device", type=torch.device, default="cpu")
    args = parser.parse_args()
    transformers.logging.disable_progress_bar()
    print(describe_hardware(args.device))
    for name in args.names:
        compare(name, args.device, args.steps, args.training_steps)


if __name__ == "__main__":
    main()
