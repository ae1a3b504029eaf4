"""Children of mmdet's registries: `type='mmdino.DINO'` is ours, `type='DINO'` stays stock."""

from mmdet import registry as stock
from mmengine.registry import Registry

from mmdino.compat.scopes import StrictRegistry


def _child(parent: Registry, *locations: str) -> Registry:
    return StrictRegistry(parent, "mmdino", list(locations))


# Importing the data package lets DetInferencer, which builds its model first, use our loader.
MODELS = _child(stock.MODELS, "mmdino.models", "mmdino.data")
TASK_UTILS = _child(stock.TASK_UTILS, "mmdino.models.matching")
HOOKS = _child(stock.HOOKS, "mmdino.engine")
OPTIMIZERS = _child(stock.OPTIMIZERS, "mmdino.engine")
OPTIM_WRAPPER_CONSTRUCTORS = _child(stock.OPTIM_WRAPPER_CONSTRUCTORS, "mmdino.engine")
PARAM_SCHEDULERS = _child(stock.PARAM_SCHEDULERS, "mmdino.engine")
DATASETS = _child(stock.DATASETS, "mmdino.data")
DATA_SAMPLERS = _child(stock.DATA_SAMPLERS, "mmdino.data")
TRANSFORMS = _child(stock.TRANSFORMS, "mmdino.data")
METRICS = _child(stock.METRICS, "mmdino.data")
