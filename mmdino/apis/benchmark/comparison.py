"""Score and time subjects in turn."""

import math
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from tqdm import tqdm

from mmdino.apis.benchmark.accuracy import Accuracy, measure
from mmdino.apis.benchmark.data import Data, Request
from mmdino.apis.benchmark.entries import Entry
from mmdino.apis.benchmark.subject import Description, Setup
from mmdino.apis.benchmark.timing import Timing, describe_hardware, interleave
from mmdino.apis.benchmark.worker import DIED, Failure, Worker
from mmdino.errors import InputError

LOADING = "loading"


class Task(NamedTuple):
    kind: str  # "infer" or "train"
    images: int

    def __str__(self) -> str:
        return f"{'inference' if self.kind == 'infer' else 'training'} x{self.images}"


class Plan(NamedTuple):
    tasks: Sequence[Task]
    steps: int
    warmup: int
    resamples: int


class Cost(NamedTuple):
    seconds: Timing
    peak_memory: int  # bytes
    short_side: int


@dataclass
class Result:
    entry: Entry
    description: Description | None = None
    flops: int | None = None
    input_size: tuple[int, int] | None = None  # (width, height) at which `flops` were counted
    accuracy: Accuracy | None = None
    costs: dict[Task, Cost] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)  # by the stage that failed
    notes: list[str] = field(default_factory=list)


@dataclass
class Comparison:
    results: list[Result]
    plan: Plan
    hardware: str
    data: Data | None  # None if the images were made up
    notes: list[str]


class _Row:
    """A stage that fails is given up. The others go on, unless the model is gone."""

    def __init__(self, worker: Worker, result: Result) -> None:
        self.worker, self.result = worker, result

    def ask(self, stage: str, method: str, *arguments: Any) -> Any:
        errors = self.result.errors
        if stage in errors or LOADING in errors or DIED in errors.values():
            return None
        try:
            return self.worker.call(method, *arguments)
        except Failure as failure:
            errors[stage] = str(failure)
            return None


def _time(rows: Sequence[_Row], task: Task, plan: Plan) -> None:
    stage, total = str(task), len(rows) * (plan.warmup + plan.steps)
    with tqdm(desc=f"Timing {task}", total=total, unit="step", leave=False, disable=None) as bar:

        def step(row: _Row, number: int) -> float:
            bar.update()
            return row.ask(stage, task.kind, number, task.images) or math.nan

        for row in rows:
            row.ask(stage, "reset_peak_memory")
        timings = interleave({row: partial(step, row) for row in rows}, plan.steps, plan.warmup)
    for row, seconds in timings.items():
        memory, side = row.ask(stage, "peak_memory"), row.ask(stage, "short_side", task.kind)
        if side is not None:
            row.result.costs[task] = Cost(seconds, memory, side)


def _score(row: _Row, data: Data, resamples: int) -> None:
    result = row.result
    if result.description is None:
        return
    result.notes += data.remarks(result.entry.name, result.description)
    if data.can_score(result.description):
        detections = row.ask("scoring", "predict", data.split)
        if detections is not None:
            result.accuracy = measure(data.split, detections, resamples)


def _find_data(results: Sequence[Result], request: Request) -> tuple[Data | None, list[str]]:
    """With the notes on it. Data that was asked for must be there."""
    models = [(result.entry.name, result.description) for result in results if result.description]
    if not any(model.weights or any(request) for _, model in models):
        return None, []
    try:
        data = Data.find(models, request)
    except InputError as error:
        if any(request):
            raise
        return None, [f"No model is scored. {error}"]
    return data, data.split.notes


def compare(entries: Sequence[Entry], setup: Setup, plan: Plan, request: Request) -> Comparison:
    results = [Result(entry) for entry in entries]
    with ExitStack() as stack:
        rows = [_Row(stack.enter_context(closing(Worker(r.entry, setup))), r) for r in results]
        for row in rows:
            row.result.description = row.ask(LOADING, "describe")
        twins = [result for result in results if result.entry.stock]
        if twins and all(twin.errors for twin in twins):
            raise InputError(twins[0].errors[LOADING])
        data, notes = _find_data(results, request)
        for row in rows:
            row.ask(LOADING, "use", data and data.split)
        for task in (task for task in plan.tasks if task.kind == "infer"):
            _time(rows, task, plan)
        # Before training, which changes the statistics of batch norms.
        for row in rows:
            if data is not None:
                _score(row, data, plan.resamples)
            counted = row.ask("counting FLOPs", "flops")
            row.result.flops, row.result.input_size = counted or (None, None)
            row.result.notes += row.ask("writing notes", "remarks") or []
        for task in (task for task in plan.tasks if task.kind == "train"):
            _time(rows, task, plan)
    return Comparison(results, plan, describe_hardware(setup.device), data, notes)
