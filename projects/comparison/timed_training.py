"""Train one config for a given time: `python timed_training.py CONFIG WORK_DIR RESULT.json`."""

import json
import math
import sys
import time
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

import torch
from mmengine.device import get_device
from mmengine.logging import MessageHub
from mmengine.registry import LOOPS
from mmengine.runner import IterBasedTrainLoop, Runner

from mmdino.cli import train
from mmdino.utils.files import write_atomically

WARM_UP = 0.1  # of the time
FIRST, LAST = 0.05, 0.02  # of the learning rate, as in the preset
NEVER = 10**9  # steps
OUTCOME = "timed_outcome"


def rate_factor(progress: float) -> float:
    """A cosine decay from 0 to 1, under a linear warm-up."""
    warm = FIRST + (1 - FIRST) * min(progress / WARM_UP, 1)
    return warm * (LAST + (1 - LAST) * (1 + math.cos(math.pi * progress)) / 2)


def clock() -> float:
    """On a CPU, this process's own time for each of its threads, so other work costs it nothing."""
    if get_device() == "cpu":
        return time.process_time() / torch.get_num_threads()
    torch.cuda.synchronize()
    return time.perf_counter()


@LOOPS.register_module()
class TimedLoop(IterBasedTrainLoop):
    """Trains until its steps have taken `minutes`, and then validates once.

    The clock covers the model, the optimiser and the hooks, but not the loading of images.
    """

    def __init__(self, runner: Runner, dataloader: Any, minutes: float) -> None:
        super().__init__(runner, dataloader, max_iters=NEVER, val_interval=NEVER)
        self.budget = 60 * minutes
        self.rates: list[float] = []
        self.outcome: dict[str, Any] = dict(val_ap=None, steps=0, seconds=0.0, wall_seconds=0.0)
        runner.message_hub.update_info(OUTCOME, self.outcome)

    def run_iter(self, data_batch: Any) -> None:
        groups, outcome = self.runner.optim_wrapper.param_groups, self.outcome
        self.rates = self.rates or [group["lr"] for group in groups]
        factor = rate_factor(outcome["seconds"] / self.budget)
        for group, rate in zip(groups, self.rates, strict=True):
            group["lr"] = rate * factor
        start, wall_start = clock(), time.perf_counter()
        super().run_iter(data_batch)
        if outcome["steps"]:  # the first step also loads or compiles kernels
            outcome["seconds"] += clock() - start
            outcome["wall_seconds"] += time.perf_counter() - wall_start
        outcome["steps"] += 1
        if outcome["seconds"] >= self.budget:
            self.stop_training = True
            outcome["val_ap"] = self.runner.val_loop.run()["coco/bbox_mAP"]


def main(config: str, work_dir: str, result: str) -> None:
    """A run that diverges has a result, with no AP. One that is stopped or fails has none."""
    parser = ArgumentParser()
    train.add_arguments(parser)
    try:
        train.run(parser.parse_args([config, "--work-dir", work_dir]))
        diverged = False
    except FloatingPointError as error:
        print(error)
        diverged = True
    outcome = MessageHub.get_current_instance().get_info(OUTCOME)
    if diverged or outcome["val_ap"] is not None:
        outcome["threads"] = torch.get_num_threads()
        write_atomically(json.dumps(outcome).encode(), Path(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
