"""Make an epoch's randomness depend on the seed and the step alone, so that a resume repeats it."""

import random

import numpy as np
import torch
from mmengine import dist
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmdino.compat.runner import restart_loading
from mmdino.registry import HOOKS


@HOOKS.register_module()
class EpochSeedHook(Hook):
    """A state stored in the checkpoint would not do: validation draws numbers after the save."""

    def before_train(self, runner: Runner) -> None:
        seeds = [runner.seed]
        dist.broadcast_object_list(seeds)
        self.seed = seeds[0]
        # The sampler was built before the checkpoint's seed was known.
        loader = runner.train_dataloader
        sampler = getattr(getattr(loader, "batch_sampler", None), "sampler", None)
        if sampler is not None and hasattr(sampler, "seed"):
            own = (runner.cfg.get("train_dataloader") or {}).get("sampler") or {}
            seed = self.seed if own.get("seed") is None else own["seed"]
            if seed != sampler.seed:
                sampler.seed = seed
                restart_loading(runner.train_loop, seed)

    def before_train_epoch(self, runner: Runner) -> None:
        entropy = [self.seed, runner.rank, runner.iter]
        seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
        random.seed(seed)
        np.random.seed(seed)
        torch.manual_seed(seed)
