"""All that the package knows of a kind of detector, in one record."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from mmengine.config import Config

from mmdino.checkpoints.contents import State
from mmdino.zoo.renaming import TRANSFORMERS, Rules

Edits = dict[str, Any]  # keys are dotted paths under `model`
Args = Mapping[str, Any]  # the settings that a training script stored


def _no_edits(source: Any) -> Edits:
    return {}


@dataclass(frozen=True)
class AuthorsLayout:
    """How the paper's own code stores the model.

    Args:
        markers: Tensors that its files have. Of several families, the one with most that fit wins.
        rules: Gives the renaming of a file's tensors to ours.
        read_args: Gives the options that the stored settings imply.
        unread_args: Settings that the script stores, but that this model never reads.
        complete: Edits the renamed tensors to fit a model config.
    """

    markers: tuple[str, ...]
    rules: Callable[[State], Rules]
    read_args: Callable[[Args], Edits] = _no_edits
    unread_args: tuple[str, ...] = ()
    complete: Callable[[State, Any], None] = lambda state, model: None


@dataclass(frozen=True)
class TransformersLayout:
    """How transformers stores the model.

    Args:
        model_type: As in its config.json.
        rules: The renaming to the authors' names, after `first_rules`.
        as_args: Gives the authors' settings that config.json implies, beyond the shared ones.
        other_types: Further values of `model_type` that are this family.
        first_rules: By default, the renaming that its DETRs with a ResNet share.
    """

    model_type: str
    rules: Rules = ()
    as_args: Callable[[Args], Args] = _no_edits
    other_types: tuple[str, ...] = ()
    first_rules: Rules = TRANSFORMERS


@dataclass(frozen=True)
class Family:
    """Register one to have `convert`, `detect`, `init` and `--against-stock` know a detector.

    Args:
        name: As it is named to users.
        type: Its name in our registry.
        config: Its base config: a path under `configs/`, or an absolute one. The `metafile.yml`
            beside it lists its other configs and their published weights.
        markers: Tensors that its checkpoints have. Of several families, most that fit wins.
        has_stock_twin: Whether mmdet has a detector of this type that takes the same config.
        read_shapes: Gives the options that its own tensors show.
        authors: The layout of the paper's checkpoints.
        transformers: The layout of transformers'.
        hub_models: Names for `detect`, each with the address of a model to convert.
        measured_thresholds: By the address of published weights, the score threshold with the
            best F1 on COCO. Other weights get one by their kind of class loss.
        ranks_queries: Tells whether a model config's queries are only ranks among the encoder's
            cells, so that their number is free to change.
        has_fast_recipe: Whether `init` trains it with the fast recipe's losses.
        configure: For a model that is not laid out as mmdet's DETRs are: gives the whole config of
            its tensors and stored settings, and a list of what that assumes.
    """

    name: str
    type: str
    config: str
    markers: tuple[str, ...]
    has_stock_twin: bool = False
    read_shapes: Callable[[State], Edits] = _no_edits
    authors: AuthorsLayout | None = None
    transformers: TransformersLayout | None = None
    hub_models: Mapping[str, str] = field(default_factory=dict)
    ranks_queries: Callable[[Any], bool] = lambda model: False
    has_fast_recipe: bool = False
    configure: Callable[[State, Args], tuple[Config, list[str]]] | None = None
    measured_thresholds: Mapping[str, float] = field(default_factory=dict)


FAMILIES: dict[str, Family] = {}


def register(family: Family) -> Family:
    FAMILIES[family.type] = family
    return family


def family_of(model: Mapping[str, Any]) -> Family | None:
    """Of a model config, whether its type is ours or that of our stock twin."""
    kind = str(model.get("type"))
    family = FAMILIES.get(kind.removeprefix("mmdino.").removeprefix("mmdet."))
    return family if family and (family.has_stock_twin or kind.startswith("mmdino.")) else None


def recognise(
    state: State, markers: Callable[[Family], Iterable[str]] = lambda family: family.markers
) -> Family | None:
    """The family that these tensors are of."""
    fitting = [f for f in FAMILIES.values() if (names := set(markers(f))) and names <= state.keys()]
    return max(fitting, key=lambda family: len(set(markers(family))), default=None)


def names() -> str:
    return ", ".join(family.name for family in FAMILIES.values())
