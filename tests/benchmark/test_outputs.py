import csv
import io

import pytest
from markdown_it import MarkdownIt

from mmdino.apis.benchmark import tables
from mmdino.apis.benchmark.plot import plot

NAMES = ["=1+1", "a|b", "<b>*x*</b>", "_[y](z)_", "$\\oops$", "1. `é`", "- &amp;", "007", "r50_8x"]


def figures_with(names):
    seconds = {"median": 0.02, "low": 0.01, "high": 0.04}
    cost = {"seconds": seconds, "peak_memory_bytes": 5e8, "speedup_over_stock": None}
    accuracy = {"ap": 0.5, "ap_interval": (0.4, 0.55), "ap50": 0.8, "ap75": 0.6}
    model = {
        "stock_twin": False,
        "precision": "float32",
        "parameters": 12_340_000,
        "flops": 5.67e9,
        "input_size": (320, 240),
        "accuracy": accuracy | {"gap_to_best": -0.1, "gap_interval": (-0.2, 0.01)},
        "error": None,
        "notes": ["A note."],
        "tasks": {"inference x1": cost},
    }
    data = {"split": "val", "images": 2, "boxes": 3, "classes": ["a"], "resamples": 9}
    return {
        "hardware": "CPU",
        "tasks": ["inference x1"],
        "data": data | {"confidence": 0.95},
        "notes": [],
        "models": [model | {"config": name} for name in names],
    }


def test_a_row_worked_by_hand():
    row = tables.for_terminal(figures_with(["a\x1b\nb"])).splitlines()[2]
    assert [cell.strip() for cell in row.split("|")[1:-1]] == [
        *("a\\x1b b", "float32", "50.0 (40.0 to 55.0)", "-10.0 (-20.0 to 1.0)", "80.0", "60.0"),
        *("12.3", "320x240", "5.7", "20 (10-40)", "0.50"),
    ]


def test_names_stay_text_in_markdown():
    tokens = MarkdownIt().enable("table").parse(tables.as_markdown(figures_with(NAMES)))
    parts = [part for token in tokens for part in token.children or ()]
    assert {part.type for part in parts} == {"text"}
    assert {*NAMES, *(f"{name}: A note." for name in NAMES)} <= {part.content for part in parts}


def test_names_stay_text_in_a_spreadsheet_and_numbers_stay_numbers():
    rows = list(csv.DictReader(io.StringIO(tables.as_csv(figures_with(NAMES)))))
    expected = ["'=1+1", "a|b", *(f"'{name}" for name in NAMES[2:-1]), "r50_8x"]
    assert [row["model"] for row in rows] == expected
    assert (rows[0]["gap_to_best"], rows[0]["inference_x1_seconds_high"]) == ("-0.1", "0.04")


def test_the_plot_has_each_point_with_its_bars_and_its_name():
    figure = plot(figures_with(NAMES))
    figure.savefig(io.BytesIO())
    (panel,) = figure.axes
    assert [text.get_text() for text in panel.get_legend().get_texts()] == NAMES
    drawn = [value for line in panel.lines[:3] for value in line.get_xydata().flat]
    assert drawn == pytest.approx([20, 50, 10, 50, 40, 50, 20, 40, 20, 55])


def test_a_name_that_the_font_lacks_is_plotted_as_its_row():
    (panel,) = plot(figures_with(["a", "模型"])).axes
    names = [text.get_text() for text in panel.get_legend().get_texts()]
    assert names == ["a", "Row 2 of the table"]
