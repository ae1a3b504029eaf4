"""mmdet's DetInferencer knows a pipeline's loader only by the name LoadImageFromFile."""

from typing import Any

from mmdet.apis import DetInferencer

OURS = "mmdino.LoadImage"
_stock_init_pipeline = DetInferencer._init_pipeline


def _init_pipeline(inferencer: DetInferencer, cfg: Any) -> Any:
    """Build the pipeline as stock does, then give its loader ours to read files with."""
    from mmdino.data.loading import LoadImage, Rendering

    steps = cfg.test_dataloader.dataset.pipeline
    index = next((n for n, step in enumerate(steps) if step["type"] in (OURS, LoadImage)), None)
    if index is None:
        return _stock_init_pipeline(inferencer, cfg)
    loader = LoadImage(**{k: v for k, v in steps[index].items() if k not in ("type", "_scope_")})
    loader.rendering = Rendering.stored_in(inferencer.model.dataset_meta) or Rendering()
    steps[index]["type"] = "LoadImageFromFile"
    pipeline = _stock_init_pipeline(inferencer, cfg)
    pipeline.transforms[index].from_file = loader
    return pipeline


def install() -> None:
    DetInferencer._init_pipeline = _init_pipeline
