"""Train every arm that has not finished, then write the tables and plots."""

import json
import os
import shutil
import subprocess
import sys
from argparse import ArgumentParser
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from arms import ARMS, STUDIES, configure
from mmengine.config import DictAction
from report import Curve, write_report

from mmdino import zoo
from mmdino.config.text import literal
from mmdino.engine.checkpointing import write_atomically

TRAIN = zoo.CONFIGS.with_name("tools") / "train.py"


def train(folder: Path, config: str) -> Curve:
    """A run that was cut short starts again: instability needs every epoch's matching."""
    stored, result = folder / "config.py", folder / "curve.json"
    if result.exists():
        if stored.read_text("utf-8") != config:
            raise SystemExit(f"{folder} was run with other settings. Remove it, or change --out.")
        return json.loads(result.read_bytes())
    work, log = folder / "work", folder / "console.log"
    shutil.rmtree(work, ignore_errors=True)
    write_atomically(config.encode(), stored)
    command = [sys.executable, str(TRAIN), str(stored), "--work-dir", str(work)]
    with log.open("w") as console:
        environment = {**os.environ, "OMP_NUM_THREADS": "1"}
        if subprocess.call(command, stdout=console, stderr=console, env=environment):
            raise SystemExit(f"A run failed: see {log}")
    (scalars,) = work.glob("*/vis_data/scalars.json")
    curve = [
        row for row in map(json.loads, scalars.read_bytes().splitlines()) if "duplicates" in row
    ]
    write_atomically(json.dumps(curve).encode(), result)
    print(f"Finished {folder}", flush=True)
    return curve


def main(argv: Sequence[str] | None = None) -> None:
    parser = ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--studies", nargs="+", choices=list(STUDIES), default=list(STUDIES))
    add("--out", type=Path, default=Path("work_dirs/ablations"))
    add("--seeds", type=int, default=3, help="runs of each arm (3)")
    add("--jobs", type=int, default=2, help="runs at a time, each on one thread (2)")
    add("--cfg-options", nargs="+", action=DictAction, default={}, metavar="KEY=VALUE")
    args = parser.parse_args(argv)
    if min(args.seeds, args.jobs) < 1:
        parser.error("--seeds and --jobs must be 1 or more")

    studies = {name: STUDIES[name] for name in args.studies}
    names = dict.fromkeys(name for study in studies.values() for name in study.arms)
    pool = ThreadPoolExecutor(args.jobs)
    try:
        runs = {
            (name, seed): pool.submit(
                train,
                args.out / f"{name}-{seed}",
                literal(configure(ARMS[name], seed, args.cfg_options).pretty_text),
            )
            for seed in range(args.seeds)
            for name in names
        }
        curves = {key: run.result() for key, run in runs.items()}
    finally:
        pool.shutdown(cancel_futures=True)
    by_arm = {name: [curves[name, seed] for seed in range(args.seeds)] for name in names}
    for name, study in studies.items():
        print(write_report(study, by_arm, args.out / name))


if __name__ == "__main__":
    main()
