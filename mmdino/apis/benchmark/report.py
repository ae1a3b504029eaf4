"""A comparison as a table and as JSON."""

from collections.abc import Sequence
from typing import Any

from terminaltables import GithubFlavoredMarkdownTable

from mmdino.apis.benchmark.comparison import Result, Task


def _speedup(result: Result, results: Sequence[Result], task: Task) -> float | None:
    """Over the stock twin, at the precision that is best for it."""
    twins = [
        other.timings[task].median
        for other in results
        if other.entry.stock and other.entry.config is result.entry.config and task in other.timings
    ]
    if result.entry.stock or not twins:
        return None
    return min(twins) / result.timings[task].median


def as_json(results: Sequence[Result], hardware: str) -> dict[str, Any]:
    models = [
        {
            "config": result.entry.name,
            "stock_twin": result.entry.stock,
            "precision": result.entry.precision,
            "parameters": result.parameters,
            "flops": result.flops,
            "error": result.error,
            "tasks": {
                str(task): {
                    "short_side": task.short_side,
                    "seconds": timing._asdict(),
                    "peak_memory_bytes": result.peak_memory[task],
                    "speedup_over_stock": _speedup(result, results, task),
                }
                for task, timing in result.timings.items()
            },
        }
        for result in results
    ]
    return {"hardware": hardware, "models": models}


def as_table(results: Sequence[Result], tasks: Sequence[Task], hardware: str) -> str:
    def scaled(number: int | None, unit: float) -> str:
        return "" if number is None else f"{number / unit:.1f}"

    rows = [["Model", "Precision", "M params", "GFLOP"]]
    rows[0] += [title for task in tasks for title in (f"{task}, ms", "peak GB")]
    notes = [f"{hardware}. Times are medians, with quartiles."]
    for result in results:
        name = result.entry.name + " (stock)" * result.entry.stock
        row = [
            name,
            result.entry.precision,
            scaled(result.parameters, 1e6),
            scaled(result.flops, 1e9),
        ]
        for task in tasks:
            cell = str(result.timings.get(task, ""))
            if cell and (speedup := _speedup(result, results, task)):
                cell += f" {speedup:.2f}x"
            row += [cell, scaled(result.peak_memory.get(task), 1e9)]
        rows.append(row)
        if result.error:
            notes.append(f"{name} failed in {result.entry.precision}: {result.error}")
    return "\n".join([GithubFlavoredMarkdownTable(rows).table, *notes])
