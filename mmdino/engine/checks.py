"""Find, before the first step, all that would stop or spoil a run later."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from mmengine.hooks import Hook
from mmengine.registry import DATASETS
from mmengine.runner import Runner

from mmdino.engine import dataset_checks
from mmdino.engine.classes import settle_classes
from mmdino.engine.evaluator_checks import check_evaluator
from mmdino.engine.parts import built_loops, detector_of, leaves
from mmdino.errors import InputError, counted, some
from mmdino.registry import HOOKS


@HOOKS.register_module()
class ChecksHook(Hook):
    """Checks classes, image files and evaluators. `images=False` leaves the files unread."""

    priority = "HIGHEST"

    def __init__(self, images: bool = True) -> None:
        self.images = images
        self.checked: set[str] = set()
        self.problems: list[str] = []

    def before_run(self, runner: Runner) -> None:
        self.check(runner, list(built_loops(runner)))

    def check(self, runner: Runner, stages: Sequence[str]) -> None:
        """Called before the runner builds its loops, this also gathers the faults of doing so."""
        stages = [stage for stage in stages if stage not in self.checked]
        if not stages:
            return
        self.problems = []
        datasets = {stage: self._dataset(runner, stage) for stage in stages}
        # A test takes its names from the checkpoint, which is not loaded yet.
        if datasets.get("train") is not None or ("train" not in stages and not runner._load_from):
            with self._noting():
                if classes := settle_classes(runner):
                    runner.logger.info(f"{counted(len(classes), 'class')}: {some(classes, 20)}")
        for stage, dataset in datasets.items():
            if dataset is not None:
                self._check_stage(runner, stage, dataset)
        if self.problems:
            raise InputError.of_all("The run cannot start:", self.problems)
        self.checked.update(stages)

    @contextmanager
    def _noting(self) -> Iterator[None]:
        try:
            yield
        except (InputError, FileNotFoundError) as error:
            self.problems.append(str(error).replace("\n", "\n  "))

    def _dataset(self, runner: Runner, stage: str) -> Any:
        with self._noting():
            return getattr(runner, f"{stage}_dataloader").dataset
        with self._noting():  # the fault may have been the evaluator's alone
            return DATASETS.build(runner.cfg[f"{stage}_dataloader"].dataset)
        return None

    def _check_stage(self, runner: Runner, stage: str, dataset: Any) -> None:
        records = []
        for leaf in leaves(dataset):
            own = dataset_checks.records_of(leaf)
            self.problems += dataset_checks.check_stock_labels(leaf, own)
            if self.images:
                self.problems += dataset_checks.check_files(leaf, own)
            records += own
        model = detector_of(runner)
        if stage == "train":
            copies = getattr(getattr(model, "patterns", None), "num_embeddings", 1)
            queries = getattr(model, "num_queries", 0) * copies
            dataset_checks.warn_of_full_images(records, "The number of queries", queries)
        elif loop := built_loops(runner).get(stage):
            self.problems += check_evaluator(stage, loop, records)
            kept = (getattr(model, "test_cfg", None) or {}).get("max_per_img")
            dataset_checks.warn_of_full_images(records, "model.test_cfg.max_per_img", kept)
