"""Where a run is in its data, and how it gets back there."""

import hashlib
import random
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import PureWindowsPath
from typing import Any

import numpy as np
import torch
from mmengine.runner import EpochBasedTrainLoop, Runner
from torch.utils.data import IterableDataset

from mmdino.compat.runner import built_loops, replace_batch_sampler
from mmdino.engine.parts import leaves

POSITION = "mmdino_position"  # the key in a checkpoint's meta
VALIDATED = "mmdino_validated"  # in the message hub: the progress at the latest validation


def is_by_epoch(runner: Runner) -> bool:
    return isinstance(runner.train_loop, EpochBasedTrainLoop)


def progress(runner: Runner) -> int:
    """In the unit that the loop counts."""
    return int(runner.epoch if is_by_epoch(runner) else runner.iter)


def planned(runner: Runner) -> int:
    """The progress at which the schedule ends."""
    return int(runner.max_epochs if is_by_epoch(runner) else runner.max_iters)


def is_validation_due(runner: Runner) -> bool:
    """Whether the loop validates on reaching the point that it is at."""
    loop = runner.train_loop
    if "val" not in built_loops(runner) or not hasattr(loop, "val_interval"):
        return False
    if is_by_epoch(runner) and runner.iter != runner.epoch * len(loop.dataloader):
        return False
    done, most = progress(runner), planned(runner)
    return done >= max(1, loop.val_begin) and (done % loop.val_interval == 0 or done == most)


def fingerprint(dataset: Any) -> dict[str, Any]:
    """What tells one data set from another, wherever its files are."""
    images, labels = hashlib.sha256(), hashlib.sha256()
    for leaf in leaves(dataset):
        for index in range(len(leaf) if hasattr(leaf, "get_data_info") else 0):
            info = leaf.get_data_info(index)
            boxes = [(box.get("bbox"), box.get("bbox_label")) for box in info.get("instances", ())]
            images.update(ascii(PureWindowsPath(info.get("img_path") or "").name).encode())
            labels.update(ascii(boxes).encode())
    return {"count": len(dataset), "images": images.hexdigest(), "labels": labels.hexdigest()}


def random_state() -> dict[str, Any]:
    """Of this process, as plain data."""
    kind, keys, *rest = np.random.get_state(legacy=True)
    state = {"python": random.getstate(), "torch": torch.get_rng_state()}
    if torch.cuda.is_initialized():
        state["cuda"] = torch.cuda.get_rng_state()
    return state | {"numpy": (kind, np.asarray(keys).tolist(), *rest)}


def restore_random_state(state: dict[str, Any]) -> None:
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    torch.set_rng_state(state["torch"].cpu())
    if "cuda" in state and torch.cuda.is_initialized():
        torch.cuda.set_rng_state(state["cuda"].cpu())


class _LaterBatches:
    """A batch sampler less its first batches, whose images are never read."""

    def __init__(self, batches: Any, skipped: int, on_arrival: Callable[[], None]) -> None:
        self.batches, self.skipped, self.on_arrival = batches, skipped, on_arrival

    def __iter__(self) -> Iterator[Any]:
        remaining = iter(self.batches)
        # A loader with persistent workers keeps this sampler, so later epochs must be whole.
        if skipped := self.skipped:
            self.skipped = 0
            for _ in islice(remaining, skipped):
                pass
            self.on_arrival()
        yield from remaining

    def __len__(self) -> int:
        return len(self.batches)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.batches, name)


def skip_steps(loop: Any, steps: int, state: dict[str, Any] | None) -> Callable[[], None]:
    """Begin the next epoch after its first `steps`. Call the result when that epoch ends."""
    loader, run_iter = loop.dataloader, loop.run_iter
    batches = loader.batch_sampler
    has_indices = batches is not None and not isinstance(loader.dataset, IterableDataset)
    unread = steps if has_indices else 0

    def arrive() -> None:
        if state is not None:
            restore_random_state(state)

    def later_iter(index: int, batch: Any) -> None:
        if index + unread >= steps:
            run_iter(index + unread, batch)

    def undo() -> None:
        del loop.run_iter
        replace_batch_sampler(loader, batches)

    loop.run_iter = later_iter
    if has_indices:
        replace_batch_sampler(loader, _LaterBatches(batches, steps, arrive))
    return undo
