"""Find, before the first step, all that would stop or spoil a run later."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from mmengine.hooks import Hook
from mmengine.registry import DATASETS
from mmengine.runner import Runner

from mmdino.checkpoints.contents import dataset_meta_in
from mmdino.compat.runner import built_loops, start_of
from mmdino.data.tiling import RandomTile, Tiled
from mmdino.engine import dataset_checks
from mmdino.engine.classes import settle_classes
from mmdino.engine.dataset_checks import Record
from mmdino.engine.evaluator_checks import check_evaluator
from mmdino.engine.image_scale import ImageScale
from mmdino.engine.op_checks import ops_of_parts
from mmdino.engine.parts import detector_of, leaves
from mmdino.engine.trial import try_validation
from mmdino.errors import InputError, counted, some
from mmdino.registry import HOOKS


@HOOKS.register_module()
class ChecksHook(Hook):
    """Checks classes, image files, evaluators and ops, and settles the scale of deep images.

    Args:
        images: Whether to read every image file's header.
        trial: Whether to put a validation batch through the model and the evaluator.
    """

    priority = "HIGHEST"

    def __init__(self, images: bool = True, trial: bool = True) -> None:
        self.images, self.trial = images, trial
        self.scale = ImageScale()
        self.stored_ids: dict[str, Any] = {}
        self.checked: set[str] = set()
        self.problems: list[str] = []

    def before_run(self, runner: Runner) -> None:
        self.check(runner, list(built_loops(runner)))

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        # Fine-tuning makes a new model, which follows its own data.
        if start_of(runner)[1] or "train" not in built_loops(runner):
            meta = dataset_meta_in(checkpoint)
            self.scale.follow(runner, meta)
            ids = meta.get("category_ids") or ()
            self.stored_ids = dict(zip(meta.get("classes") or (), ids, strict=False))

    def before_train(self, runner: Runner) -> None:
        self._report_scale(runner)

    def before_val(self, runner: Runner) -> None:
        self._report_scale(runner)

    def before_test(self, runner: Runner) -> None:
        self._report_scale(runner)
        if self.stored_ids:
            settle_classes(runner, stored_ids=self.stored_ids)

    def _report_scale(self, runner: Runner) -> None:
        """Only now, as a checkpoint may have changed it."""
        if self.scale.summary:
            runner.logger.info(self.scale.summary)
        for warning in self.scale.warnings:
            runner.logger.warning(warning)
        self.scale.summary, self.scale.warnings = "", []

    def check(self, runner: Runner, stages: Sequence[str]) -> None:
        """Called before the runner builds its loops, this also gathers the faults of doing so."""
        stages = [stage for stage in stages if stage not in self.checked]
        if not stages:
            return
        self.problems = []
        datasets = {stage: self._dataset(runner, stage) for stage in stages}
        # A test takes its names from the checkpoint, which is not loaded yet.
        if datasets.get("train") is not None or ("train" not in stages and not start_of(runner)[0]):
            with self._noting():
                if classes := settle_classes(runner):
                    runner.logger.info(f"{counted(len(classes), 'class')}: {some(classes, 20)}")
        records = {
            stage: self._check_stage(runner, stage, dataset)
            for stage, dataset in datasets.items()
            if dataset is not None
        }
        with self._noting():
            self.scale.settle(runner)
        if set(stages) <= built_loops(runner).keys():
            self.problems += ops_of_parts(runner, stages)
        if self.images and not self.problems and {"train", "val"} <= records.keys():
            dataset_checks.warn_of_leaks(records["val"], records["train"])
        if self.trial and not self.problems and {"train", "val"} <= records.keys():
            self.problems += try_validation(runner, records["val"])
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

    def _check_stage(self, runner: Runner, stage: str, dataset: Any) -> list[Record]:
        records, by_leaf = [], {}
        for leaf in leaves(dataset):
            own = by_leaf[id(leaf)] = dataset_checks.records_of(leaf)
            self.problems += dataset_checks.check_stock_labels(leaf, own)
            outcomes = dataset_checks.inspect_files(leaf, own) if self.images else None
            by_path = None
            if outcomes is not None:
                self.problems += dataset_checks.check_files(own, outcomes)
                by_path = {r["img_path"]: seen for r, seen in zip(own, outcomes, strict=True)}
            self.scale.sample(stage, leaf, by_path)
            records += own
        model = detector_of(runner)
        is_tiled = any(_cuts_tiles(leaf) for leaf in leaves(dataset))  # a tile has fewer boxes
        if stage == "train":
            copies = getattr(getattr(model, "patterns", None), "num_embeddings", 1)
            queries = getattr(model, "num_queries", 0) * copies
            dataset_checks.warn_of_full_images(
                records, "The number of queries", None if is_tiled else queries
            )
        elif loop := built_loops(runner).get(stage):
            self.problems += check_evaluator(stage, loop, by_leaf)
            kept = (getattr(model, "test_cfg", None) or {}).get("max_per_img")
            dataset_checks.warn_of_full_images(
                records, "model.test_cfg.max_per_img", None if is_tiled else kept
            )
        return records


def _cuts_tiles(dataset: Any) -> bool:
    steps = getattr(getattr(dataset, "pipeline", None), "transforms", ())
    return any(isinstance(step, Tiled | RandomTile) for step in steps)
