"""Hooks and optimisers for the stock runner."""

from mmdino.engine.averaging import ExpMomentumEMA, MomentumAnnealingEMA
from mmdino.engine.batching import BatchingHook
from mmdino.engine.checkpointing import CheckpointHook
from mmdino.engine.checks import ChecksHook
from mmdino.engine.console import ConsoleHook
from mmdino.engine.convergence import ConvergenceHook
from mmdino.engine.divergence import DivergenceHook
from mmdino.engine.optimizer import AdamW
from mmdino.engine.precision import PrecisionHook
from mmdino.engine.progress import ProgressBarHook
from mmdino.engine.rates import BackboneApart, FlatCosineLR
from mmdino.engine.resuming import ResumeHook
from mmdino.engine.run_folder import RunFolderHook
from mmdino.engine.seeding import EpochSeedHook
from mmdino.engine.small_batches import SmallBatchHook
from mmdino.engine.stages import StagesHook
from mmdino.engine.stopping import StopHook
from mmdino.engine.threshold import ThresholdHook
from mmdino.engine.validation_loss import ValidationLossHook
from mmdino.engine.weights import WeightsHook

__all__ = [
    "AdamW",
    "BackboneApart",
    "BatchingHook",
    "CheckpointHook",
    "ChecksHook",
    "ConsoleHook",
    "ConvergenceHook",
    "DivergenceHook",
    "EpochSeedHook",
    "ExpMomentumEMA",
    "FlatCosineLR",
    "MomentumAnnealingEMA",
    "PrecisionHook",
    "ProgressBarHook",
    "ResumeHook",
    "RunFolderHook",
    "SmallBatchHook",
    "StagesHook",
    "StopHook",
    "ThresholdHook",
    "ValidationLossHook",
    "WeightsHook",
]
