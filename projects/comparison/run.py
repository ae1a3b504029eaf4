"""Train each detector for the same time, choose its learning rate on val, and score it on test."""

import json
import os
import shutil
import statistics
import subprocess
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from threading import Lock
from typing import NamedTuple

from arms import ARMS, configure
from mmengine.config import Config, DictAction
from terminaltables import GithubFlavoredMarkdownTable

from mmdino.cli.faults import plain_errors
from mmdino.cli.main import main as mmdino
from mmdino.config.text import as_text, literal, read_config
from mmdino.errors import InputError
from mmdino.utils.files import write_atomically

HERE = Path(__file__).parent
STEP = 2  # between neighbouring learning rates


class Run(NamedTuple):
    arm: str
    rate: float
    seed: int
    work_dir: Path
    val_ap: float | None  # None if it diverged
    steps: int
    seconds: float  # in steps, by the clock that the schedule follows
    wall_seconds: float
    threads: int


Start = Callable[[str, float, int], "Future[Run]"]


def call(arguments: Sequence[str | Path], threads: int, log: Path | None = None) -> None:
    environment = {**os.environ, "OMP_NUM_THREADS": str(threads), "MKL_NUM_THREADS": str(threads)}
    command = [sys.executable, *map(str, arguments)]
    if log is None:
        if code := subprocess.call(command, env=environment):
            raise SystemExit(code)
        return
    with log.open("w") as console:
        subprocess.call(command, stdout=console, stderr=console, env=environment)


class Trainer:
    """Trains a run, unless its folder has its result. One that was cut short starts again."""

    def __init__(self, preset: Config, args: Namespace) -> None:
        self.preset, self.args = preset, args
        self.reading = Lock()  # reading a config changes sys.modules

    def __call__(self, arm: str, rate: float, seed: int) -> Run:
        with self.reading:
            config = configure(self.preset, ARMS[arm], rate, seed, self.args.minutes)
            config.merge_from_dict(self.args.cfg_options)
            text = f"# Threads: {self.args.threads}\n{literal(as_text(config))}"
        folder = self.args.out / "runs" / f"{arm}_lr{rate:g}_seed{seed}"
        stored, result, work = folder / "config.py", folder / "result.json", folder / "work"
        if not result.exists():
            shutil.rmtree(work, ignore_errors=True)
            write_atomically(text.encode(), stored)
            log = folder / "console.log"
            call([HERE / "timed_training.py", stored, work, result], self.args.threads, log)
            if not result.exists():
                raise InputError(f"A run did not finish: see {log}")
        elif stored.read_text("utf-8") != text:
            raise InputError(f"{folder} was run with other settings. Remove it, or change --out.")
        run = Run(arm, rate, seed, work, **json.loads(result.read_bytes()))
        print(f"{folder.name}: {run.steps} steps, val AP {_percent(run.val_ap)}", flush=True)
        return run


def best_of(runs: Sequence[Run]) -> Run:
    """Of equal scores, that of the lowest rate."""
    return max(runs, key=lambda run: (-1 if run.val_ap is None else run.val_ap, -run.rate))


def study(
    arm: str, seeds: int, start: Start, rate: float | None = None
) -> tuple[list[Run], list[Run]]:
    """The runs that chose the rate, all of seed 0, and the run of each seed at that rate."""
    if rate is not None:
        runs = [run.result() for run in [start(arm, rate, seed) for seed in range(seeds)]]
        return runs[:1], runs
    low, middle, high = (ARMS[arm].rate * STEP**power for power in (-1, 0, 1))
    tried = [run.result() for run in [start(arm, rate, 0) for rate in (low, middle, high)]]
    if beyond := {low: low / STEP, high: high * STEP}.get(best_of(tried).rate):
        tried.append(start(arm, beyond, 0).result())
    best = best_of(tried)
    if best.val_ap is None:
        raise InputError("It diverged at every learning rate.")
    repeats = [start(arm, best.rate, seed) for seed in range(1, seeds)]
    return sorted(tried), [best, *(run.result() for run in repeats)]


def _percent(share: float | None) -> str:
    return "diverged" if share is None else f"{100 * share:.1f}"


def runs_table(runs: Sequence[Run], chosen: Sequence[Run]) -> str:
    rows = [["Model", "Learning rate", "Seed", "Steps", "Seconds", "Wall seconds", "AP on val"]]
    for run in runs:
        rate = f"**{run.rate:g}**" if run in chosen else f"{run.rate:g}"
        times = f"{run.seconds:.0f}", f"{run.wall_seconds:.0f}"
        rows.append([ARMS[run.arm].title, rate, run.seed, run.steps, *times, _percent(run.val_ap)])
    return GithubFlavoredMarkdownTable(rows).table


def seeds_table(runs: Sequence[Run], scores: Sequence[float | None]) -> str:
    rows = [["Model", "Seeds", "AP on test, mean ± standard deviation"]]
    for arm in dict.fromkeys(run.arm for run in runs):
        pairs = zip(runs, scores, strict=True)
        own = [100 * ap for run, ap in pairs if run.arm == arm and ap is not None]
        if len(own) > 1:
            spread = f"{statistics.mean(own):.1f} ± {statistics.stdev(own):.1f}"
            rows.append([ARMS[arm].title, len(own), spread])
    return GithubFlavoredMarkdownTable(rows).table


def score(runs: Sequence[Run], args: Namespace) -> list[float | None]:
    """Nothing trains meanwhile, so the timing is undisturbed."""
    names = [ARMS[run.arm].title + f", seed {run.seed}" * (args.seeds > 1) for run in runs]
    flags = ["--split", "test", "--steps", str(args.steps), "--warmup", "3", "--out", args.out]
    folders = [run.work_dir for run in runs]
    call(["-m", "mmdino", "benchmark", *folders, "--names", *names, *flags], args.threads)
    models = json.loads((args.out / "benchmark.json").read_bytes())["models"]
    return [model["accuracy"] and model["accuracy"]["ap"] for model in models]


def write_preset(data: Path, out: Path) -> Config:
    path = out / "preset.py"
    mmdino(
        ["init", str(data), "--preset", "dino-r18", "--no-estimate", "--force", "--out", str(path)]
    )
    preset = read_config(path)
    if preset.test_dataloader.dataset.ann_file == preset.val_dataloader.dataset.ann_file:
        print(f"{data} has no test split, so the rates are chosen on the images that are scored.")
    return preset


def compare(args: Namespace) -> None:
    trainer = Trainer(write_preset(args.data, args.out), args)
    runs: list[Run] = []
    chosen: list[Run] = []
    problems = []
    # An arm's thread only waits for its runs, and decides the next ones.
    with ThreadPoolExecutor(len(args.arms)) as planners:
        pool = ThreadPoolExecutor(args.jobs)
        try:
            start = partial(pool.submit, trainer)
            studies = {
                arm: planners.submit(study, arm, args.seeds, start, args.rates.get(arm))
                for arm in args.arms
            }
            for arm, each in studies.items():
                try:
                    tried, repeated = each.result()
                except InputError as error:
                    problems.append(f"{arm}: {error}")
                    continue
                runs += tried + repeated[1:]
                chosen += [run for run in repeated if run.val_ap is not None]
        finally:
            pool.shutdown(cancel_futures=True)
    if chosen:
        tables = [runs_table(runs, chosen)]
        scores = score(chosen, args)
        tables += [seeds_table(chosen, scores)] * (args.seeds > 1)
        text = "\n\n".join(tables) + "\n"
        write_atomically(text.encode(), args.out / "training.md")
        print(f"\n{text}")
    if problems:
        raise InputError.of_all("These arms are left out:", problems)


def main(argv: Sequence[str] | None = None) -> None:
    parser = ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("data", type=Path, help="BCCD, or any other folder that `mmdino init` takes")
    add("--out", type=Path, default=Path("work_dirs/comparison"))
    add("--arms", nargs="+", choices=list(ARMS), default=list(ARMS))
    add("--minutes", type=float, default=2.5, help="of training steps, for each run (2.5)")
    add("--seeds", type=int, default=1, help="runs of each arm at its chosen rate (1)")
    add("--rates", nargs="+", action=DictAction, default={}, metavar="ARM=RATE", help="no search")
    add("--jobs", type=int, default=2, help="runs at a time (2)")
    add("--threads", type=int, default=1, help="of each run, and of the benchmark (1)")
    add("--steps", type=int, default=30, help="that the benchmark times (30)")
    add("--cfg-options", nargs="+", action=DictAction, default={}, metavar="KEY=VALUE")
    args = parser.parse_args(argv)
    if not min(args.minutes, args.seeds, args.jobs, args.threads, args.steps) > 0:
        parser.error("--minutes, --seeds, --jobs, --threads and --steps must be positive")
    for arm, rate in args.rates.items():
        if arm not in args.arms or not isinstance(rate, float) or not rate > 0:
            parser.error(f"--rates has {arm}={rate}, which is not one of the arms and a rate")
    args.arms = list(dict.fromkeys(args.arms))
    with plain_errors("comparison"):
        compare(args)


if __name__ == "__main__":
    main()
