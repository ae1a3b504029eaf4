"""What `--precision` and `--amp` do to a config."""

from mmengine.config import Config
from mmengine.device import get_device

from mmdino.cli.safeguards import is_ours
from mmdino.engine.precision import OURS_ONLY
from mmdino.errors import InputError


def set_precision(config: Config, stage: str, precision: str | None, amp: bool) -> str | None:
    """Returns a sentence for the log, if mixed precision was asked for and cannot be had."""
    wrapper = (config.get("optim_wrapper") or {}) if stage == "train" else {}
    if amp and precision == "float32":
        raise InputError("--amp and --precision float32 contradict each other.")
    if precision == "bfloat16" and not is_ours(config.model):
        raise InputError(f"{OURS_ONLY}, and this is a {config.model.get('type')}.")
    if amp:
        wrapper["type"] = "AmpOptimWrapper"
        wrapper.setdefault("loss_scale", "dynamic")
    is_mixed, note = "AmpOptimWrapper" in str(wrapper.get("type")), None
    if is_mixed and (precision or get_device() == "cpu"):  # mmengine's needs a GPU
        wrapper["type"] = "OptimWrapper"
        for option in ("loss_scale", "dtype", "use_fsdp"):
            wrapper.pop(option, None)
        if is_ours(config.model):
            precision = precision or "bfloat16"
        elif not precision:
            note = f"On a CPU, {OURS_ONLY}. So this run is in float32."
    if precision:
        for name in ("test_cfg",) if stage == "test" else ("val_cfg",):
            (config.get(name) or {}).pop("fp16", None)
        hook = {"type": "mmdino.PrecisionHook", "precision": precision, "stages": [stage]}
        scope = {} if config.get("default_scope") == "mmdet" else {"_scope_": "mmdet"}
        config.default_hooks = {**(config.get("default_hooks") or {}), "precision": hook | scope}
    return note
