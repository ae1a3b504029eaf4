"""AP on BCCD's test split against wall time: `mmdino init --preset small`, and stock DINO.

Stock runs between runs of ours, so that a drift in the machine's speed shows. Every checkpoint is
tested after all the timing. It takes half an hour or more on two cores.
"""

import json
import shutil
import time
from argparse import ArgumentParser
from pathlib import Path
from typing import NamedTuple

from bccd_epoch import CONFIG, CPU, call, write_stock_twin
from matplotlib.figure import Figure
from mmengine.config import Config

from mmdino.apis.benchmark.timing import describe_hardware

# Stock has its config's seed.
SEEDS = {"mmdino, seed 0": 0, "stock": None, "mmdino, seed 1": 1, "mmdino, seed 2": 2}


class Curve(NamedTuple):
    minutes: list[float]  # until each checkpoint was written
    scores: list[float]
    total: float


def train(seed: int | None, folder: Path, stock_epochs: int) -> tuple[float, float]:
    """When it started and ended."""
    data, config = Path(Config.fromfile(CONFIG).data_root), folder / "run.py"
    folder.mkdir(parents=True)
    keep_all = "default_hooks.checkpoint.max_keep_ckpts=-1"
    flags = "--work-dir", folder / "work", "--cfg-options", keep_all
    if seed is None:
        test = str(data.absolute() / "annotations" / "test.json")
        edits = {"test_dataloader.dataset.ann_file": test, "test_evaluator.ann_file": test}
        write_stock_twin(config, edits)
        start = time.time()
        call("mim", "train", "mmdet", config, *flags, f"train_cfg.max_epochs={stock_epochs}")
    else:
        start = time.time()
        call("mmdino", "init", data, "--preset", "small", "--out", config)
        call("mim", "train", "mmdino", config, *flags, f"randomness.seed={seed}")
    return start, time.time()


def score(folder: Path, start: float, end: float) -> Curve:
    """Our tool leaves a stock config stock, and mmdet's cannot test on mmcv-lite."""
    curve = Curve([], [], (end - start) / 60)
    for path in sorted(folder.glob("work/epoch_*.pth"), key=lambda path: path.stat().st_mtime):
        work = folder / path.stem
        call("mmdino", "test", folder / "run.py", path, "--work-dir", work)
        (metrics,) = work.glob("*/*.json")
        curve.minutes.append((path.stat().st_mtime - start) / 60)
        curve.scores.append(100 * json.loads(metrics.read_bytes())["coco/bbox_mAP"])
    return curve


def table(curves: dict[str, Curve]) -> str:
    rows = ["| Run | Minutes | Final AP | Minutes and AP at each checkpoint |", "|---|---|---|---|"]
    for run, curve in curves.items():
        points = ", ".join(map("{:.1f}: {:.1f}".format, curve.minutes, curve.scores))
        rows.append(f"| {run} | {curve.total:.1f} | {curve.scores[-1]:.1f} | {points} |")
    return "\n".join(rows)


def plot(curves: dict[str, Curve]) -> Figure:
    figure = Figure((8, 3.2), layout="constrained")
    panel = figure.subplots()
    for run, curve in curves.items():
        label = (
            f"Stock mmdet's DINO, {len(curve.scores)} of 12 epochs"
            if run == "stock"
            else f"mmdino init --preset small, seed {SEEDS[run]}"
        )
        colour = "grey" if run == "stock" else None
        panel.plot(curve.minutes, curve.scores, "o-", color=colour, markersize=4, label=label)
    panel.set(xlabel="Minutes on two CPU cores", ylabel="AP on BCCD's test split")
    panel.set(xlim=(0, None), ylim=(0, None))
    panel.grid(alpha=0.3)
    panel.legend(loc="lower right")
    return figure


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("work_dirs/time_to_accuracy"))
    parser.add_argument("--stock-epochs", type=int, default=12, help="stop its run early (12)")
    args = parser.parse_args()
    out = args.out
    folders = {run: out / str(number) for number, run in enumerate(SEEDS)}
    spans = {}
    for run, folder in folders.items():  # after a stop, finished runs are kept
        if not (span := folder / "span.json").exists():
            shutil.rmtree(folder, ignore_errors=True)
            span.write_text(json.dumps(train(SEEDS[run], folder, args.stock_epochs)))
        spans[run] = json.loads(span.read_text())
    curves = {run: score(folder, *spans[run]) for run, folder in folders.items()}
    (out / "curves.json").write_text(json.dumps(curves))
    plot(curves).savefig(out / "time-to-accuracy.png", dpi=100)
    print(describe_hardware(CPU), table(curves), sep="\n")


if __name__ == "__main__":
    main()
