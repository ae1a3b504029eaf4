"""Hooks and optimisers for the stock runner."""

from mmdino.engine.optimizer import AdamW
from mmdino.engine.progress import ProgressBarHook

__all__ = ["AdamW", "ProgressBarHook"]
