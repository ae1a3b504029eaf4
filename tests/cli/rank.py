"""One of two processes: trains each config, and saves its own last gradients and weights."""

import sys

import torch

from mmdino.cli import train
from mmdino.engine import DivergenceHook
from mmdino.engine.optimizer import AdamW


def recording_step(self, step=AdamW.step):
    AdamW.grads = [p.grad.clone() for group in self.param_groups for p in group["params"]]
    step(self)


def save(hook, runner):
    state = {"grads": AdamW.grads, "weights": [p.detach() for p in runner.model.parameters()]}
    torch.save(state, f"{runner.work_dir}/rank{runner.rank}.pt")


AdamW.step, DivergenceHook.after_train = recording_step, save
for config in sys.argv[2:]:
    train.main([config, "--launcher", sys.argv[1]])
