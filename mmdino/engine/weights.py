"""Decide what a run may take from a checkpoint, and say what it took."""

from collections.abc import Iterable
from typing import Any

from mmengine.dist import broadcast
from mmengine.hooks import Hook
from mmengine.model import PretrainedInit
from mmengine.runner import Runner

from mmdino.checkpoints import fitting
from mmdino.checkpoints.class_axes import class_axes, declared
from mmdino.checkpoints.contents import State, tensors_in
from mmdino.compat.runner import built_loops, start_of
from mmdino.config.building import blaming
from mmdino.engine.classes import settle_classes, stored_classes
from mmdino.engine.parts import detector_of
from mmdino.errors import InputError, some
from mmdino.registry import HOOKS

ALMOST_NOTHING = 0.2  # of the model's numbers, and of the checkpoint's
TRAINING_ONLY = "dn_query_generator."


@HOOKS.register_module()
class WeightsHook(Hook):
    """Fine-tuning keeps what fits. Testing and resuming refuse a model that is not the stored one.

    With `by_name=False`, class rows pair in order, as is right after renaming classes.
    """

    priority = "VERY_HIGH"  # before EMAHook copies the weights

    def __init__(self, by_name: bool = True) -> None:
        self.by_name = by_name
        self.before_pretrained: list[float] = []
        self.waiting: Any = None  # a backbone whose pretrained weights are not fetched yet

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        source, model, loops = (
            start_of(runner)[0] or "The checkpoint",
            detector_of(runner),
            built_loops(runner),
        )
        own = model.state_dict()
        try:
            stored = fitting.without_prefix(tensors_in(checkpoint), own)
        except ValueError as error:
            raise InputError(f"Cannot load {source}. {error}") from error
        count = getattr(getattr(model, "bbox_head", None), "num_classes", 0)
        axes = class_axes(model, runner.cfg.get("model"), count)
        rows = fitting.stored_class_count(stored, own, count, axes)
        named = stored_classes(runner, checkpoint)
        names = fitting.row_names(named, rows) if self.by_name else None
        wanted = settle_classes(runner, names)
        if wanted is None or (named is None and rows == count):
            names, wanted = None, wanted or tuple(map(str, range(count)))
        result = fitting.fit(stored, own, names, wanted, axes, declared(model, "query_parts"))

        if result.loaded < ALMOST_NOTHING * min(_size(own), _size(stored)):
            raise InputError(
                f"Almost nothing in {source} fits the model: it has {some(stored, 3)}, and the "
                f"model {some(own, 3)}. `mmdino convert` reads the layouts of other code bases."
            )
        if "train" in loops and start_of(runner)[1]:
            _check_resumable(source, checkpoint, result, names is None or tuple(names) == wanted)
        elif loops and "train" not in loops:
            _check_testable(source, result, own)
        runner.logger.info(_summary(source, result, own, len(wanted), names is not None))
        self._complete_backbone(runner, result)
        # A DN-DETR refuses its label table if its config has no place for it.
        table = {n: t for n, t in result.spare.items() if n.startswith(TRAINING_ONLY)}
        checkpoint["state_dict"] = result.state | table

    def _complete_backbone(self, runner: Runner, result: fitting.Fit) -> None:
        """Fetch the backbone's pretrained weights only if the checkpoint lacks some of its own."""
        lacking = [name for name in result.fresh if name.startswith("backbone.")]
        if lacking and self.waiting is not None:
            self._initialise_backbone()
            self._check_pretrained(runner, "where the checkpoint has none")
            own = detector_of(runner).state_dict()
            result.state |= {name: own[name] for name in lacking}
        self.waiting, self.before_pretrained = None, []

    def _initialise_backbone(self) -> None:
        backbone, self.waiting = self.waiting, None
        backbone.is_init = False
        with blaming("the first weights from model.backbone.init_cfg"):
            backbone.init_weights()
        for tensor in backbone.state_dict().values():  # as the runner does: ranks differ in seed
            broadcast(tensor)

    def before_run(self, runner: Runner) -> None:
        model = detector_of(runner)
        backbone: Any = getattr(model, "backbone", None)
        if "train" not in built_loops(runner) or getattr(backbone, "is_init", False):
            return
        if _pretrained_file(backbone):
            self.before_pretrained = _fingerprint(backbone)
        elif not getattr(backbone, "pretrained", None):  # timm's flag
            return
        # The runner initialises the model before it loads, and skips a part that claims to be done.
        # The model's own init_cfg must still come last, so nothing waits if there is one.
        if any(start_of(runner)) and not getattr(model, "init_cfg", None):
            self.waiting, backbone.is_init = backbone, True

    def before_train(self, runner: Runner) -> None:
        if self.waiting is not None:  # there was no checkpoint to resume from
            self._initialise_backbone()
        self._check_pretrained(runner, "and the rest new")

    def _check_pretrained(self, runner: Runner, remark: str) -> None:
        """mmengine only logs that a backbone's pretrained file is of another network."""
        if not self.before_pretrained:
            return
        backbone = detector_of(runner).backbone
        pairs = list(zip(self.before_pretrained, _fingerprint(backbone), strict=True))
        source, changed = _pretrained_file(backbone), sum(a != b for a, b in pairs)
        if changed < len(pairs) / 2:
            raise InputError(
                f"{source} has only {changed} of the backbone's {len(pairs)} weight matrices. It "
                "is of another network, or needs model.backbone.init_cfg.prefix."
            )
        runner.logger.info(f"Weights: the backbone's from {source}, {remark}.")


def _pretrained_file(backbone: Any) -> str | None:
    init = getattr(backbone, "init_cfg", None)
    for step in init if isinstance(init, list) else [init]:
        if isinstance(step, dict) and step.get("type") in ("Pretrained", PretrainedInit):
            return step.get("checkpoint")
    return None


def _fingerprint(module: Any) -> list[float]:
    return [weight.sum().item() for weight in module.parameters() if weight.dim() > 1]


def _size(state: State) -> int:
    return sum(tensor.numel() for tensor in state.values())


def _parts(names: Iterable[str]) -> str:
    """Tensors' names, less the last words that make them many."""
    return some(dict.fromkeys(".".join(name.split(".")[:2]) for name in names))


def _differences(result: fitting.Fit) -> list[str]:
    found = []
    if result.fresh:
        found.append(f"It has nothing that fits {some(result.fresh)}.")
    if result.new_classes:
        found.append(
            f"Its {result.stored_classes} classes lack {some(result.new_classes)}. If they were "
            "only renamed, set default_hooks.weights.by_name=False."
        )
    if result.queries and result.queries[0] < result.queries[1]:
        found.append("It has {} queries, and model.num_queries is {}.".format(*result.queries))
    return found


def _check_testable(source: str, result: fitting.Fit, own: State) -> None:
    parts = {name.split(".")[0] + "." for name in own} - {TRAINING_ONLY}
    problems = _differences(result)
    if spare := [
        n for n in result.spare if n.startswith((*parts,)) and not n.endswith(fitting.DERIVED)
    ]:
        problems.append(f"The model has no place for its {some(spare)}.")
    if problems:
        raise InputError.of_all(
            f"{source} is not of the config's model, so a test would score random weights or "
            "another network:",
            problems,
        )


def _check_resumable(source: str, checkpoint: Any, result: fitting.Fit, same_classes: bool) -> None:
    problems = _differences(result)
    if "iter" not in (checkpoint.get("meta") or {}) or "message_hub" not in checkpoint:
        problems.append("It holds weights, but not the state of a run.")
    if not problems and (result.queries or not same_classes):
        problems.append("Its queries, its classes or their order differ from the config's.")
    if problems:
        raise InputError.of_all(
            f"Cannot resume from {source}. To start a new run from it, give it as load_from.",
            problems,
        )


def _summary(source: str, result: fitting.Fit, own: State, classes: int, by_name: bool) -> str:
    said = [f"Weights: {result.loaded / _size(own):.0%} of the model's from {source}."]
    if result.stored_classes is not None and (
        result.new_classes or result.stored_classes != classes
    ):
        said.append(
            f"Rows kept by name for {classes - len(result.new_classes)} of {classes} classes."
        )
    elif result.stored_classes is not None and not by_name:
        said.append("Class rows kept in their order.")
    if result.queries:
        said.append(f"Rows kept for {min(result.queries)} of {result.queries[1]} queries.")
    if result.fresh:
        said.append(f"Not from it: {_parts(result.fresh)}.")
    if result.spare:
        said.append(f"Unused: {_parts(result.spare)}.")
    return " ".join(said)
