"""The private parts of mmengine's runner and loops that a run's hooks need."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from mmengine.config import Config
from mmengine.device import utils as device_utils
from mmengine.registry import DATA_SAMPLERS
from mmengine.runner import BaseLoop, Runner
from torch.utils.data import DataLoader


def start_of(runner: Runner) -> tuple[str | None, bool]:
    """The checkpoint that the runner will load, and whether it resumes from it."""
    return runner._load_from, runner._resume


def set_start(runner: Runner, checkpoint: str | None, resume: bool) -> None:
    runner._load_from, runner._resume = checkpoint, resume


def around_training(runner: Runner, context: Callable[[], AbstractContextManager[Any]]) -> None:
    """Run the next training inside `context`. No hook is called when a run ends in an error."""
    loop = runner.train_loop
    run = loop.run

    def wrapped() -> Any:
        vars(loop).pop("run", None)
        with context():
            return run()

    loop.run = wrapped


def replace_batch_sampler(loader: DataLoader[Any], sampler: Any) -> None:
    """DataLoader refuses the plain assignment, but reads the attribute anew for each epoch."""
    vars(loader)["batch_sampler"] = sampler


def restart_loading(loop: Any, seed: int | None = None) -> None:
    """End the workers that a loop has started, and go back to its first batch."""
    loader = loop.dataloader
    vars(loader)["_iterator"] = None
    options = loop.runner.cfg.get("train_dataloader")
    if not (hasattr(loop, "dataloader_iterator") and options):
        return
    # A loop by iterations starts loading when it is built, and samplers remember what they gave.
    seed = getattr(loader.batch_sampler.sampler, "seed", None) if seed is None else seed
    known = {"dataset": loader.dataset, "seed": seed}
    sampler = DATA_SAMPLERS.build(options.sampler, default_args=known)
    if options.get("batch_sampler"):
        known = {"sampler": sampler, "batch_size": options.batch_size}
        replace_batch_sampler(
            loader, DATA_SAMPLERS.build(options.batch_sampler, default_args=known)
        )
    else:
        vars(loader)["sampler"] = loader.batch_sampler.sampler = sampler
    loop.dataloader_iterator = type(loop.dataloader_iterator)(loader)


def set_device(kind: str) -> None:
    """mmengine chooses a device when it is imported, and has no option for it."""
    device_utils.DEVICE = kind


def recast(config: Config, kind: type[Config]) -> Config:
    """The same config as a subclass. Building a new one would import all that is lazy in it."""
    object.__setattr__(config, "__class__", kind)
    return config


def visualizer_folders(runner: Runner) -> list[str]:
    """A process has one visualizer of a name, which keeps the folder of the first run to use it."""
    backends = getattr(runner.visualizer, "_vis_backends", {}).values()
    return [folder for backend in backends if (folder := getattr(backend, "_save_dir", None))]


def built_loops(runner: Runner) -> dict[str, Any]:
    """The loops of this run. The runner's public properties would build the others too."""
    loops = {stage: getattr(runner, f"_{stage}_loop") for stage in ("train", "val", "test")}
    return {stage: loop for stage, loop in loops.items() if isinstance(loop, BaseLoop)}
