"""Full-size models in PyTorch, ONNX Runtime and OpenVINO: their latency, and how far they agree.

FOLDER keeps the models and their ONNX files, so only the first run exports. Delete it to export
again. Every runtime gets the same decoded image, which already has the model's size.
"""

from argparse import ArgumentParser
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from mmengine.logging import MMLogger
from onnx_accuracy import CPU, RUNTIMES, Runtime, describe_runtimes, from_pytorch
from transformers_models import blotches, transformers_model

from mmdino import Detector, zoo
from mmdino.apis.benchmark.random_weights import random_state
from mmdino.apis.benchmark.timing import interleave, timed
from mmdino.apis.convert import convert
from mmdino.apis.convert.model_folder import write_model_folder
from mmdino.apis.convert.records import Converted
from mmdino.apis.export.proof import share_in_common
from mmdino.apis.export.writing import export
from mmdino.utils.precision import has_bfloat16

SIZES = {"dfine-s": (640, 640), "dino-r50": (1200, 800), "detr-r50": (1200, 800)}


def _seeded(name: str) -> Converted:
    if name == "dino-r50":
        config = zoo.load(zoo.DINO.config)
        config.model.backbone.init_cfg = None
        return Converted(name, config, random_state(config.model), list(map(str, range(80))))
    with TemporaryDirectory() as temporary:
        transformers_model(name).save_pretrained(temporary)
        return convert(temporary)


def _model(name: str, folder: Path) -> str | Path:
    """DETR has its trained weights."""
    if name == "detr-r50":
        return name
    if not (folder / name / "model.pth").exists():
        (folder / name).mkdir(exist_ok=True)
        write_model_folder(_seeded(name), folder / name)
    return folder / name


def compare(name: str, folder: Path, graphs: list[str], steps: int) -> None:
    # An export gets its own detector, since one that hands out its model caches no weights.
    build = partial(Detector, _model(name, folder), score_thr=0, device=CPU)
    subjects: dict[str, Runtime] = {"PyTorch": partial(from_pytorch, build())}
    if has_bfloat16(CPU):
        subjects["PyTorch in bfloat16"] = partial(from_pytorch, build(precision="bfloat16"))
    width, height = SIZES[name]
    for graph in graphs:
        if not (file := folder / f"{name}-{graph}.onnx").exists():
            export(build(), file, SIZES[name] if graph == "static" else None)
        if steps:
            subjects |= {f"{label}, {graph}": load(file) for label, load in RUNTIMES.items()}
    if not steps:
        return
    pixels = (blotches(1, height, width)[0] * 255).byte().permute(1, 2, 0).contiguous().numpy()
    outputs = {}

    def seconds(label: str, step: int) -> float:
        return timed(lambda: outputs.update({label: subjects[label](pixels)}), CPU)

    timings = interleave({label: partial(seconds, label) for label in subjects}, steps, warmup=1)
    batches = {label: [torch.tensor(x)[None] for x in parts] for label, parts in outputs.items()}
    for label, timing in timings.items():
        share = share_in_common(batches["PyTorch"], batches[label])
        print(f"{name} at {width}x{height}, {label}: {timing} ms, {share:.1%} agree", flush=True)


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", nargs="+", choices=SIZES, default=["dfine-s", "dino-r50"])
    graphs = ["static", "dynamic"]
    parser.add_argument("--graphs", nargs="+", choices=graphs, default=graphs)
    parser.add_argument("--steps", type=int, default=5, help="0 only exports")
    args = parser.parse_args()
    MMLogger.get_current_instance().setLevel("ERROR")
    args.folder.mkdir(parents=True, exist_ok=True)
    print(describe_runtimes(), flush=True)
    for name in args.models:
        compare(name, args.folder, args.graphs, args.steps)


if __name__ == "__main__":
    main()
