"""On SIGTERM, SIGHUP or Ctrl-C, finish the step, save, and exit."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from mmengine import dist
from mmengine.hooks import EMAHook, Hook
from mmengine.runner import Runner
from torch.utils.data import DataLoader

from mmdino.compat.runner import around_training, built_loops, restart_loading
from mmdino.engine.checkpointing import checkpoint_hook, save_between_checkpoints
from mmdino.engine.divergence import has_stepped
from mmdino.engine.position import POSITION, random_state
from mmdino.engine.run_folder import RunFolderHook
from mmdino.engine.runs.folder import STOPPED
from mmdino.registry import HOOKS

SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGINT", "SIGHUP")]


def _start_worker(is_training: Any, start: Callable[[int], None] | None, number: int) -> None:
    """A scheduler or a terminal signals the workers too, and their death would end the step."""
    for ignored in SIGNALS:
        signal.signal(ignored, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: is_training.value or os._exit(0))
    if start is not None:
        start(number)


@HOOKS.register_module()
class StopHook(Hook):
    """Saves a checkpoint that resumes in mid-epoch, and exits with 128 plus the signal's number.

    A signal to any one rank stops them all. A second Ctrl-C stops at once, and saves nothing.
    """

    priority = "LOWEST"  # after the schedulers and the average have had their step

    def __init__(self) -> None:
        self.received = 0
        self.is_listening = self.checks_in_validation = False
        self.saved_at: tuple[int, int] | None = None

    def before_run(self, runner: Runner) -> None:
        if "train" in built_loops(runner):
            around_training(runner, lambda: self._listening(runner))

    def _receive(self, number: int, frame: Any) -> None:
        if number == self.received == signal.SIGINT:
            raise KeyboardInterrupt
        self.received = self.received or number

    @contextmanager
    def _listening(self, runner: Runner) -> Iterator[None]:
        is_training = multiprocessing.RawValue("b", 1)
        for loop in built_loops(runner).values():
            loader = loop.dataloader
            if isinstance(loader, DataLoader) and loader.num_workers:
                loader.worker_init_fn = partial(_start_worker, is_training, loader.worker_init_fn)
                restart_loading(loop)
        # Python lets only the main thread handle signals.
        numbers = SIGNALS if threading.current_thread() is threading.main_thread() else []
        # nohup has asked that a closed terminal be ignored.
        numbers = [
            n for n in numbers if (n.name, signal.getsignal(n)) != ("SIGHUP", signal.SIG_IGN)
        ]
        handlers = {number: signal.signal(number, self._receive) for number in numbers}
        self.received, self.is_listening = 0, True
        try:
            yield
        finally:
            is_training.value, self.is_listening = 0, False
            for number, handler in handlers.items():
                signal.signal(number, handler or signal.SIG_DFL)

    def _agreed_signal(self, runner: Runner) -> int:
        if runner.world_size == 1:
            return self.received
        number = torch.tensor([self.received])
        dist.all_reduce(number, "max")
        return int(number)

    def before_train(self, runner: Runner) -> None:
        self.saved_at = runner.epoch, runner.iter

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        if "optimizer" in checkpoint:
            self.saved_at = checkpoint["meta"]["epoch"], checkpoint["meta"]["iter"]

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        # Gradients that are still being accumulated are not in a checkpoint.
        if has_stepped(runner) and (number := self._agreed_signal(runner)):
            self._stop(runner, number, runner.iter + 1)

    def before_val(self, runner: Runner) -> None:
        # Ranks can agree after each batch only if all have as many.
        lengths = dist.all_gather_object(len(runner.val_dataloader))
        self.checks_in_validation = self.is_listening and len(set(lengths)) == 1

    def after_val_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        if self.checks_in_validation and (number := self._agreed_signal(runner)):
            for hook in runner.hooks:
                if isinstance(hook, EMAHook):  # it has put the average in the model's place
                    hook.after_val_epoch(runner)
            self._stop(runner, number, runner.iter)

    def _stop(self, runner: Runner, number: int, steps: int) -> None:
        states, hook = dist.all_gather_object(random_state()), checkpoint_hook(runner)
        said = f"Stopped by {signal.Signals(number).name} after step {steps} of {runner.max_iters}."
        if hook is not None and dist.is_main_process():
            if self.saved_at != (runner.epoch, steps) or hook.last_ckpt is None:
                meta = {"epoch": runner.epoch, "iter": steps, POSITION: {"random_states": states}}
                save_between_checkpoints(hook, runner, STOPPED.format(steps), meta)
            for other in runner.hooks:
                if isinstance(other, RunFolderHook):
                    other.update(runner)
            said += f" It is saved in {hook.last_ckpt}, and --resume goes on from there."
        runner.logger.info(said)
        dist.barrier()  # a launcher ends all ranks when one exits
        raise SystemExit(128 + number)
