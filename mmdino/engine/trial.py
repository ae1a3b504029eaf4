"""Put a few validation images through the model and the evaluator before the first step."""

import copy
import re
import traceback
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import accumulate
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from mmdet.datasets import BaseVideoDataset
from mmdet.evaluation import CocoMetric as StockCocoMetric
from mmdet.evaluation import VOCMetric
from mmdet.evaluation.evaluator import MultiDatasetsEvaluator
from mmengine import dist
from mmengine.evaluator import Evaluator
from mmengine.hooks import CheckpointHook
from mmengine.runner import Runner, ValLoop
from mmengine.runner.amp import autocast
from mmengine.utils import apply_to

from mmdino.compat.mmcv_ext.refusal import MissingOpError
from mmdino.data.metric import CocoMetric
from mmdino.engine.dataset_checks import Record
from mmdino.engine.parts import leaves, scored_parts
from mmdino.engine.traceless import evaluating, same_random_state, unlogged, unprinted
from mmdino.errors import InputError, closest, some

# These score any subset. Another metric may need every image, or some detections.
SCORE_SUBSETS = (CocoMetric, StockCocoMetric, VOCMetric)
NEVER_FROM_FEW_IMAGES = (NameError, ImportError, AttributeError, NotImplementedError)
OUTPUT = re.compile(
    r"(^|_)(out(put|file)?|save|dump|pred|proposals|results?)_\w*(dir|path|file|prefix)$"
)
THIN, TINY = 4, 64  # an image more elongated, or of fewer pixels a side, is tried as well


class _Failure(Exception):
    """Its message is what the user is told."""


def will_validate(runner: Runner) -> bool:
    training = runner.train_loop
    length = training.max_iters if hasattr(training, "dataloader_iterator") else training.max_epochs
    return getattr(training, "val_begin", 0) <= length


def _can_try(runner: Runner) -> bool:
    if not isinstance(runner.model, torch.nn.Module):  # FlexibleRunner builds it later
        return False
    if not will_validate(runner):
        return False
    loop = runner.val_loop
    return type(loop).run_iter is ValLoop.run_iter and hasattr(loop.dataloader.dataset, "__len__")


def try_ops(runner: Runner) -> list[str]:
    """Return only the missing op that predicting one batch calls, the same on all ranks."""
    if not _can_try(runner):
        return []
    loop, problems = runner.val_loop, []
    loader = loop.dataloader
    if any(isinstance(leaf, BaseVideoDataset) for leaf in leaves(loader.dataset)):
        return []  # without its sampler, an item is a whole video
    # Any other fault may come from the trial itself: some models need a hook to run first.
    with unprinted(), same_random_state(), evaluating(runner.model), suppress(Exception):
        try:
            batch = loader.collate_fn([loader.dataset[i] for i in _batches(loader, [])[0]])
            with autocast(enabled=loop.fp16):
                runner.model.val_step(batch)
        except MissingOpError as error:
            problems.append(f"The first validation would stop. {error}")
    return _of_all_ranks(problems)


def _of_all_ranks(problems: list[str]) -> list[str]:
    return [problem for share in dist.all_gather_object(problems) for problem in share]


def try_validation(runner: Runner, records: Sequence[Record]) -> list[str]:
    """Return what would stop the first validation, the same on all ranks.

    The batch is loaded in this process and each rank works alone, so no worker starts early and no
    rank waits for one that has failed.
    """
    if not _can_try(runner):
        return []
    if not len(runner.val_dataloader.dataset):
        return ["val_dataloader has no images."]
    problems, doubts = [], []
    with unprinted(), same_random_state(), evaluating(runner.model), TemporaryDirectory() as folder:
        try:
            doubts = _validate(runner, records, Path(folder))
        except _Failure as failure:
            problems.append(str(failure))
    for doubt in doubts:
        runner.logger.warning(doubt)
    return _of_all_ranks(problems)


def _cause(error: Exception) -> str:
    if isinstance(error, InputError | OSError):
        return str(error)
    place = traceback.extract_tb(error.__traceback__)[-1]
    text = " ".join(str(error).split())
    return f"{type(error).__name__}: {text} ({place.filename}, line {place.lineno})"


@contextmanager
def _blaming(part: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # users' own classes run here, and may raise anything
        raise _Failure(f"The first validation would stop in {part}. {_cause(error)}") from error


def _batches(loader: Any, records: Sequence[Record]) -> list[list[int]]:
    """The first batch, the first image of each further part, and the extreme shapes."""
    dataset = loader.dataset
    size = loader.batch_size or getattr(loader.batch_sampler, "batch_size", 1)
    first = list(range(min(size, len(dataset))))
    others = list(accumulate(map(len, getattr(dataset, "datasets", ()))))
    sides = [sorted((r["width"], r["height"])) for r in records if r["width"] and r["height"]]
    if len(sides) == len(dataset):
        thinnest = max(range(len(sides)), key=lambda index: sides[index][1] / sides[index][0])
        smallest = min(range(len(sides)), key=lambda index: sides[index][1])
        others += [thinnest] * (sides[thinnest][1] > THIN * sides[thinnest][0])
        others += [smallest] * (sides[smallest][1] < TINY)
    # Each goes with its own batch, in which it is padded to the others' size and may well pass.
    starts = {index // size * size for index in others if index < len(dataset)} - {0}
    return [first, *(list(range(n, min(n + size, len(dataset)))) for n in sorted(starts))]


def _stand_in(metric: Any, folder: Path) -> Any:
    """A copy with no results, which writes into `folder` and cleans up nothing of the metric's."""
    kind = type(metric)
    twin: Any = object.__new__(type(kind.__name__, (kind,), {"__del__": lambda _: None}))
    for name, value in vars(metric).items():
        if isinstance(value, str | Path) and OUTPUT.search(name):
            value = type(value)(folder if name.endswith("dir") else folder / Path(value).name)
        elif isinstance(value, list | dict | set | torch.Tensor | torch.nn.Module):
            value = (
                copy.copy(value) if isinstance(value, list | dict | set) else copy.deepcopy(value)
            )
        vars(twin)[name] = value
    return twin


def _validate(runner: Runner, records: Sequence[Record], folder: Path) -> list[str]:
    loop = runner.val_loop
    loader, evaluator, parts = loop.dataloader, copy.copy(loop.evaluator), scored_parts(loop)
    is_known = type(evaluator) in (Evaluator, MultiDatasetsEvaluator)
    evaluator.metrics = [_stand_in(metric, folder) for metric, _ in parts]
    tried: list[int] = []
    for indices in _batches(loader, records):
        paths = [records[i]["img_path"] for i in indices if len(records) == len(loader.dataset)]
        batch_name = some(paths) or "a batch"
        with _blaming(f"val_dataloader, on {batch_name}"), unlogged():
            batch = loader.collate_fn([loader.dataset[index] for index in indices])
        # The model may log: it says only once which kernel it chose, and that would be lost.
        with _blaming(f"the model, on {batch_name}"), autocast(enabled=loop.fp16):
            outputs = runner.model.val_step(batch)
        if is_known:  # another evaluator may keep state of its own
            with _blaming("val_evaluator"), unlogged():
                evaluator.process(data_samples=_finite(outputs), data_batch=batch)
        tried += indices
    if not is_known:
        return []

    keys, doubts, is_complete = [], [], type(loop) is ValLoop
    prefixes = getattr(evaluator, "dataset_prefixes", None)
    for number, (metric, (original, _)) in enumerate(zip(evaluator.metrics, parts, strict=True)):
        results, is_sure = metric.results, type(original) in SCORE_SUBSETS
        if prefixes:
            start, end = [0, *loader.dataset.cumulative_sizes][number : number + 2]
            results = [r for r, index in zip(results, tried, strict=False) if start <= index < end]
        try:
            with unlogged():
                scores = _score(metric, results)
        except Exception as error:
            part, cause = f"val_evaluator's {type(original).__name__}", _cause(error)
            if is_sure or isinstance(error, NEVER_FROM_FEW_IMAGES):
                raise _Failure(f"The first validation would stop in {part}. {cause}") from error
            doubts.append(
                f"{part} failed on a trial with a few images and untrained weights, so it may stop "
                f"the first validation. {cause}"
            )
            scores = {}
        is_complete &= is_sure and bool(scores)
        prefix = [prefixes[number] if prefixes else None, metric.prefix]
        keys += ["/".join(filter(None, [*prefix, key])) for key in scores]
    _check_keys(runner, keys, is_complete)
    return doubts


def _finite(outputs: Sequence[Any]) -> list[Any]:
    """The weights are not initialised yet, so the numbers may be anything."""
    samples = [out for out in outputs if not (hasattr(out, "keys") and out.keys() == ["loss"])]
    for sample in samples:
        found: Any = getattr(sample, "pred_instances", None)
        for name, value in found.items() if found is not None else ():
            if isinstance(value, torch.Tensor) and value.is_floating_point():
                found[name] = value.nan_to_num(0, 0, 0)
    return samples


def _score(metric: Any, results: list[Any]) -> dict[str, Any]:
    if isinstance(metric, StockCocoMetric) and metric.img_ids is None:  # or it scores every image
        metric.img_ids = [found["img_id"] for _, found in results]
    on_cpu = apply_to(results, lambda value: isinstance(value, torch.Tensor), torch.Tensor.cpu)
    return dict(metric.compute_metrics(on_cpu) or {})


def _check_keys(runner: Runner, keys: Sequence[str], is_complete: bool) -> None:
    if twice := [key for key, count in Counter(keys).items() if count > 1]:
        raise _Failure(
            f"Two metrics of val_evaluator would both give {some(twice, 3)}. Give each a prefix."
        )
    hooks = [hook for hook in runner.hooks if isinstance(hook, CheckpointHook) and hook.save_best]
    for wanted in (key for hook in hooks for key in hook.key_indicators):
        meant = next((key for key in keys if key.endswith(f"/{wanted}")), None)
        # A custom hook may add a metric, and a model a validation loss.
        may_be_added = not meant and (runner.cfg.get("custom_hooks") or "loss" in wanted)
        if is_complete and wanted not in (*keys, "auto") and not may_be_added:
            meant = meant or closest(wanted, keys)
            hint = f"Did you mean {meant!r}?" if meant else f"It gives {some(keys)}."
            raise _Failure(
                f"default_hooks.checkpoint.save_best is {wanted!r}, which the first validation "
                f"would not give. {hint}"
            )
