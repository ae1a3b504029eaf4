"""analyze_logs: curves and step times from a run's vis_data."""

import json
from argparse import Namespace
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from matplotlib import style

from mmdino.apis.tools.common import has_screen
from mmdino.compat.mmdet_tools import replace
from mmdino.errors import InputError, closest, some

Log = dict[int, dict[str, list[Any]]]  # by epoch and then by key, the values in their order
STYLES = ("dark", "darkgrid", "ticks", "white", "whitegrid")


def read_log(path: str) -> Log:
    """The tool's own reader puts each epoch's first line into the epoch before."""
    log: Log = defaultdict(lambda: defaultdict(list))
    # After the last line break comes nothing, or a line that a run is still writing.
    for number, line in enumerate(Path(path).read_bytes().split(b"\n")[:-1], 1):
        try:
            row = dict(json.loads(line))
        except (ValueError, TypeError) as error:
            raise InputError(f"Line {number} of {path} is not a line of a log.") from error
        scores = {key.rpartition("/")[2]: value for key, value in row.items() if "/" in key}
        if "lr" in row or "iter" in row:
            for key, value in row.items():
                log[row.get("epoch", 1)][key].append(value)
        elif "step" in row:  # a validation's step is its epoch
            for key, value in scores.items():
                # The tool plots a key that lacks "mAP" by the training steps.
                if "mAP" in key:
                    log[row["step"]][key].append(value)
    if not log:
        raise InputError(f"{path} has no steps. Give a run's TIMESTAMP/vis_data/scalars.json.")
    return dict(sorted(log.items()))


def _prepare_curves(args: Namespace, logs: list[Log]) -> None:
    if args.out is None and args.backend is None and not has_screen():
        raise InputError("No window will show the curves, so give --out FILE.png.")
    if args.style not in STYLES:
        raise InputError(f"--style is {args.style!r}, but must be one of {some(STYLES)}.")
    if args.legend and len(args.legend) != len(logs) * len(args.keys):
        raise InputError("--legend needs a name for each key of each log.")
    for path, log in zip(args.json_logs, logs, strict=True):
        known = dict.fromkeys(key for values in log.values() for key in values)
        for key in args.keys:
            if key not in known:
                meant = closest(key, known)
                hint = f"Did you mean {meant}?" if meant else f"It has {some(known, 12)}."
                raise InputError(f"{path} has no {key}. {hint}")
            # The tool looks for it in the first epoch, which may have had no validation.
            next(iter(log.values())).setdefault(key, [])
    args.eval_interval = 1
    if args.out is not None:
        Path(args.out).parent.mkdir(parents=True, exist_ok=True)


def _prepare_times(args: Namespace, logs: list[Log]) -> None:
    for path, log in zip(args.json_logs, logs, strict=True):
        for epoch in [epoch for epoch, values in log.items() if "time" not in values]:
            del log[epoch]
        if not log:
            raise InputError(f"{path} has no training steps.")
        # The tool drops each epoch's first time, which in a short epoch is the only one.
        args.include_outliers |= any(len(values["time"]) == 1 for values in log.values())


def analyze_logs(tool: Any, args: Namespace) -> None:
    if args.task is None:
        raise InputError("Name a task: plot_curve or cal_train_time.")
    if others := [path for path in args.json_logs if not path.endswith(".json")]:
        raise InputError(f"{others[0]} is not a run's TIMESTAMP/vis_data/scalars.json.")
    logs = list(map(read_log, args.json_logs))
    (_prepare_curves if args.task == "plot_curve" else _prepare_times)(args, logs)
    seaborn = SimpleNamespace(set_style=lambda name: style.use(f"seaborn-v0_8-{name}"))
    replace(tool, sns=seaborn, load_json_logs=lambda _: logs)
