"""Hooks and optimisers for the stock runner."""

from mmdino.engine.checkpointing import CheckpointHook
from mmdino.engine.checks import ChecksHook
from mmdino.engine.console import ConsoleHook
from mmdino.engine.convergence import ConvergenceHook
from mmdino.engine.divergence import DivergenceHook
from mmdino.engine.optimizer import AdamW
from mmdino.engine.progress import ProgressBarHook
from mmdino.engine.resuming import ResumeHook
from mmdino.engine.run_folder import RunFolderHook
from mmdino.engine.seeding import EpochSeedHook
from mmdino.engine.stopping import StopHook
from mmdino.engine.validation_loss import ValidationLossHook
from mmdino.engine.weights import WeightsHook

__all__ = [
    "AdamW",
    "CheckpointHook",
    "ChecksHook",
    "ConsoleHook",
    "ConvergenceHook",
    "DivergenceHook",
    "EpochSeedHook",
    "ProgressBarHook",
    "ResumeHook",
    "RunFolderHook",
    "StopHook",
    "ValidationLossHook",
    "WeightsHook",
]
