"""A comparison as plain data: what `--json` writes, and what the tables and the plot show."""

from collections.abc import Sequence
from typing import Any

from mmdino.apis.benchmark.accuracy import CONFIDENCE, Accuracy
from mmdino.apis.benchmark.comparison import Comparison, Result, Task

Figures = dict[str, Any]


def _speedup(result: Result, results: Sequence[Result], task: Task) -> float | None:
    """Over the stock twin, at the precision that is best for it."""
    model = result.entry.source, result.entry.checkpoint
    twins = [
        other.costs[task].seconds.median
        for other in results
        if other.entry.stock
        and (other.entry.source, other.entry.checkpoint) == model
        and task in other.costs
    ]
    if result.entry.stock or not twins:
        return None
    return min(twins) / result.costs[task].seconds.median


def _accuracy(own: Accuracy, results: Sequence[Result]) -> Figures:
    best = max((result.accuracy for result in results if result.accuracy), key=lambda a: a.ap)
    gap, gap_interval = (None, None) if own is best else own.gap_to(best)
    return {
        "ap": own.ap,
        "ap_interval": own.interval,
        "ap50": own.ap50,
        "ap75": own.ap75,
        "gap_to_best": gap,
        "gap_interval": gap_interval,
    }


def _model(result: Result, results: Sequence[Result]) -> Figures:
    errors = " ".join(f"Failed in {stage}: {error}" for stage, error in result.errors.items())
    return {
        "config": result.entry.name,
        "weights": result.description and result.description.weights,
        "stock_twin": result.entry.stock,
        "precision": result.entry.precision,
        "parameters": result.description and result.description.parameters,
        "flops": result.flops,
        "input_size": result.input_size,
        "accuracy": result.accuracy and _accuracy(result.accuracy, results),
        "error": errors or None,
        "notes": result.notes,
        "tasks": {
            str(task): {
                "short_side": cost.short_side,
                "seconds": cost.seconds._asdict(),
                "peak_memory_bytes": cost.peak_memory,
                "speedup_over_stock": _speedup(result, results, task),
            }
            for task, cost in result.costs.items()
        },
    }


def figures_of(comparison: Comparison) -> Figures:
    data, results = comparison.data, comparison.results
    return {
        "hardware": comparison.hardware,
        "tasks": list(map(str, comparison.plan.tasks)),
        "steps": comparison.plan.steps,
        "data": data
        and {
            "split": data.name,
            "images": len(data.split.paths),
            "boxes": data.boxes,
            "classes": data.classes,
            "resamples": comparison.plan.resamples,
            "confidence": CONFIDENCE / 100,
        },
        "notes": comparison.notes,
        "models": [_model(result, results) for result in results],
    }


def label_of(model: Figures, figures: Figures) -> str:
    """Its name, and whatever tells it from its other rows."""
    has_precisions = len({each["precision"] for each in figures["models"]}) > 1
    marks = ["stock"] * model["stock_twin"] + [model["precision"]] * has_precisions
    return model["config"] + f" ({', '.join(marks)})" * bool(marks)
