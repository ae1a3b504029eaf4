"""A comparison's figures as a table: for the terminal, in Markdown and as CSV."""

import csv
import io
import re
from collections.abc import Callable
from typing import Any

from terminaltables import GithubFlavoredMarkdownTable

from mmdino.apis.benchmark.figures import Figures, label_of
from mmdino.apis.benchmark.timing import Timing
from mmdino.errors import counted

# An underscore inside a word marks nothing, and a dash or a number only at the start of a line.
MARKUP = re.compile(r"[\\`*\[\]<>|~&$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|^[-+]|(?<=\d)[.)](?= )")


def one_line(text: str) -> str:
    """With control characters made visible."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in " ".join(text.split()))


def _for_markdown(text: str) -> str:
    return MARKUP.sub(r"\\\g<0>", one_line(text))


def _for_spreadsheets(value: Any) -> Any:
    """They take other text for a formula, a number or a date, unless an apostrophe comes first."""
    if not isinstance(value, str) or not value:
        return value
    return "'" * (not value[0].isalpha()) + one_line(value)


def _scaled(number: float | None, unit: float, digits: int = 1) -> str:
    return "" if number is None else f"{number / unit:.{digits}f}"


def _with_interval(share: float | None, interval: Any) -> str:
    span = " ({} to {})".format(*(_scaled(end, 0.01) for end in interval)) if interval else ""
    return _scaled(share, 0.01) + span


def _cells(model: Figures, tasks: list[str]) -> list[tuple[str, str]]:
    """Each column's title, and this model's text in it."""
    scores = model["accuracy"] or {}
    cells = [
        ("Precision", model["precision"]),
        ("AP", _with_interval(scores.get("ap"), scores.get("ap_interval"))),
        ("Gap to best", _with_interval(scores.get("gap_to_best"), scores.get("gap_interval"))),
        ("AP50", _scaled(scores.get("ap50"), 0.01)),
        ("AP75", _scaled(scores.get("ap75"), 0.01)),
        ("M params", _scaled(model["parameters"], 1e6)),
        ("Input", "x".join(map(str, model["input_size"] or ()))),
        ("GFLOP", _scaled(model["flops"], 1e9)),
    ]
    for task in tasks:
        cost = model["tasks"].get(task, {})
        time = str(Timing(**cost["seconds"])) if cost else ""
        gain = f" {cost['speedup_over_stock']:.2f}x" if cost.get("speedup_over_stock") else ""
        memory = _scaled(cost.get("peak_memory_bytes"), 1e9, 2)
        cells += [(f"{task}, ms", time + gain), ("peak GB", memory)]
    return cells


def _method(figures: Figures) -> str:
    said = f"{figures['hardware']}. Times are medians, with quartiles"
    if (data := figures["data"]) is None:
        return f"{said}, on made-up images."
    counts = [counted(data["images"], "image"), counted(data["boxes"], "box")]
    said += f", on {data['split']}: {', '.join(counts)}, {counted(len(data['classes']), 'class')}."
    if any((model["accuracy"] or {}).get("ap_interval") for model in figures["models"]):
        resamples = counted(data["resamples"], "resample")
        said += f" AP has its {data['confidence']:.0%} interval over {resamples} of the images."
    return said


def _remarks(model: Figures) -> list[str]:
    return [*filter(None, [model["error"]]), *model["notes"]]


def _table(figures: Figures, as_text: Callable[[str], str]) -> list[str]:
    """The table, the method, and then each note. A column with nothing in it is left out."""
    models = figures["models"]
    names = [as_text(model["config"]) + " (stock)" * model["stock_twin"] for model in models]
    columns = [["Model", *names]]
    for cells in zip(*(_cells(model, figures["tasks"]) for model in models), strict=True):
        if any(texts := [text for _, text in cells]):
            columns.append([cells[0][0], *texts])
    notes = [f"{label_of(m, figures)}: {remark}" for m in models for remark in _remarks(m)]
    table = GithubFlavoredMarkdownTable(list(map(list, zip(*columns, strict=True)))).table
    return [table, *map(as_text, [_method(figures), *figures["notes"], *notes])]


def for_terminal(figures: Figures) -> str:
    return "\n".join(_table(figures, one_line))


def as_markdown(figures: Figures) -> str:
    table, method, *notes = _table(figures, _for_markdown)
    listing = "\n".join(f"- {note}" for note in notes)
    return "\n\n".join(filter(None, [table, method, listing])) + "\n"


def _record(model: Figures, figures: Figures) -> dict[str, Any]:
    scores = model["accuracy"] or {}
    record = {"model": model["config"]} | {key: model[key] for key in ("stock_twin", "precision")}
    for key, ends in (("ap", "ap_interval"), ("gap_to_best", "gap_interval")):
        low, high = scores.get(ends) or (None, None)
        record |= {key: scores.get(key), f"{key}_low": low, f"{key}_high": high}
    record |= {key: scores.get(key) for key in ("ap50", "ap75")}
    record |= {key: model[key] for key in ("parameters", "flops")}
    record["input_width"], record["input_height"] = model["input_size"] or (None, None)
    for task in figures["tasks"]:
        cost, name = model["tasks"].get(task, {}), task.replace(" ", "_")
        for part in Timing._fields:
            record[f"{name}_seconds_{part}"] = cost.get("seconds", {}).get(part)
        for key in ("peak_memory_bytes", "speedup_over_stock"):
            record[f"{name}_{key}"] = cost.get(key)
    split = (figures["data"] or {}).get("split")
    notes = " ".join([*figures["notes"], *_remarks(model)])
    return record | {"split": split, "hardware": figures["hardware"], "notes": notes}


def as_csv(figures: Figures) -> str:
    """One number a cell, unrounded."""
    records = [_record(model, figures) for model in figures["models"]]
    text = io.StringIO()
    rows = (map(_for_spreadsheets, record.values()) for record in records)
    csv.writer(text).writerows([records[0], *rows])
    return text.getvalue()
