"""Hooks and optimisers for the stock runner."""

from mmdino.engine.progress import ProgressBarHook

__all__ = ["ProgressBarHook"]
