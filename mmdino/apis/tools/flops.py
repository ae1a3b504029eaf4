"""get_flops, by the benchmark's counter.

mmengine's counter traces a model with TorchScript, which cannot follow ours. All models get the
same counter here, so that their numbers compare.
"""

from argparse import Namespace
from types import SimpleNamespace
from typing import Any

from mmengine.config import Config
from mmengine.runner import Runner
from torch import Tensor, nn

from mmdino.apis.benchmark.flops import count_flops
from mmdino.apis.tools.common import build_dataset, need_dataloader
from mmdino.compat.mmdet_tools import replace
from mmdino.errors import InputError
from mmdino.models.detectors import SetDetector

UNIT = (
    "Flops are the multiply-adds of convolutions, matrix products and attention, as in mmdet. "
    "`mmdino benchmark` and the real-time papers count each as two."
)


def get_flops(tool: Any, args: Namespace, config: Config) -> None:
    need_dataloader(config, "val")
    if args.num_images < 1:
        raise InputError(f"--num-images is {args.num_images}, but must be 1 or more.")
    counts: dict[Any, int] = {}

    def build_dataloader(options: Any) -> Any:
        return Runner.build_dataloader({**options, "dataset": build_dataset(options.dataset)})

    def measure(model: nn.Module, _: Any, inputs: Tensor, **unused: Any) -> dict[str, int]:
        # Ours predict from the last layer alone. Other models' predictions would skip work for
        # want of detections, and their work may depend on the image.
        is_ours = isinstance(model, SetDetector)
        key, mode = (inputs.shape, "predict") if is_ours else (len(counts), "tensor")
        if key not in counts:
            counts[key] = count_flops(model, lambda: model(inputs, mode=mode)) // 2
        return {"flops": counts[key], "params": sum(p.numel() for p in model.parameters())}

    runner = SimpleNamespace(build_dataloader=build_dataloader)
    replace(tool, Runner=runner, get_model_complexity_info=measure)
    print(UNIT)
