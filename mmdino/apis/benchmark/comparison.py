"""Run subjects in turn. Each has a process, so that none shares another's caches or memory."""

import math
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from multiprocessing import get_context
from typing import Any

import torch
from tqdm import tqdm

from mmdino.apis.benchmark.subject import Entry, Subject
from mmdino.apis.benchmark.timing import Timing, interleave

_rival: Subject  # of a worker process


@dataclass(frozen=True)
class Task:
    kind: str  # "infer" or "train"
    images: int
    short_side: int

    def __str__(self) -> str:
        return f"{'inference' if self.kind == 'infer' else 'training'} x{self.images}"


@dataclass
class Result:
    entry: Entry
    parameters: int | None = None
    flops: int | None = None
    timings: dict[Task, Timing] = field(default_factory=dict)
    peak_memory: dict[Task, int] = field(default_factory=dict)  # the most so far, after each task
    error: str | None = None


def _start(entry: Entry, device: torch.device) -> None:
    global _rival
    _rival = Subject(entry, device)


def _call(method: str, *arguments: Any) -> Any:
    return getattr(_rival, method)(*arguments)


def compare(
    entries: Sequence[Entry], tasks: Sequence[Task], device: torch.device, steps: int, warmup: int
) -> list[Result]:
    """A subject that fails has its error noted and drops out."""
    results = [Result(entry) for entry in entries]
    with ExitStack() as stack:
        workers = [
            stack.enter_context(ProcessPoolExecutor(1, get_context("spawn"))) for _ in entries
        ]
        starts = [w.submit(_start, e, device) for w, e in zip(workers, entries, strict=True)]
        total = len(tasks) * len(entries) * (warmup + steps)
        bar = stack.enter_context(tqdm(desc="Timing", total=total, unit="step", disable=None))

        def ask(index: int, *call: Any) -> Any:
            if results[index].error is None:
                try:
                    starts[index].result()
                    return workers[index].submit(_call, *call).result()
                except Exception as error:  # any model may fail in any way, as at some precision
                    results[index].error = f"{type(error).__name__}: {error}"
            return None

        def step(index: int, task: Task, number: int) -> float:
            bar.update()
            return ask(index, task.kind, number, task.images, task.short_side) or math.nan

        for index, result in enumerate(results):
            result.parameters = ask(index, "parameters")
        for task in tasks:
            subjects = {index: partial(step, index, task) for index in range(len(entries))}
            for index, timing in interleave(subjects, steps, warmup).items():
                if (memory := ask(index, "peak_memory")) is not None:
                    results[index].timings[task], results[index].peak_memory[task] = timing, memory
        for index, result in enumerate(results):
            result.flops = ask(index, "flops", tasks[0].short_side)
    return results
