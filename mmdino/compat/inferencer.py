"""mmdet's DetInferencer knows a pipeline's loader only by the name LoadImageFromFile."""

from collections.abc import Callable, Collection
from typing import Any

from mmdet.apis import DetInferencer

_stock_init_pipeline = DetInferencer._init_pipeline


def accept_loader(kinds: Collection[Any], make: Callable[[dict[str, Any], Any], Any]) -> None:
    """Let it read files with `make(options, dataset_meta)` where a step has one of these types."""

    def init_pipeline(inferencer: DetInferencer, cfg: Any) -> Any:
        steps = cfg.test_dataloader.dataset.pipeline
        index = next((n for n, step in enumerate(steps) if step["type"] in kinds), None)
        if index is None:
            return _stock_init_pipeline(inferencer, cfg)
        options = {k: v for k, v in steps[index].items() if k not in ("type", "_scope_")}
        steps[index]["type"] = "LoadImageFromFile"
        pipeline = _stock_init_pipeline(inferencer, cfg)
        pipeline.transforms[index].from_file = make(options, inferencer.model.dataset_meta)
        return pipeline

    DetInferencer._init_pipeline = init_pipeline
