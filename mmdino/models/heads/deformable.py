"""The heads of the deformable models: a class layer and a box MLP for each layer."""

import copy
from collections.abc import Sequence
from itertools import chain
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from mmdino.config.options import Count, Epsilon, Whole, checked
from mmdino.errors import InputError
from mmdino.models.heads.base import PRIOR_LOGIT, SetHead
from mmdino.models.layers.feed_forward import Activation, each_layer
from mmdino.models.layers.linear import Linear
from mmdino.records import Decoded, Predictions
from mmdino.registry import MODELS
from mmdino.utils.plain import Plain
from mmdino.utils.runtime import full_precision, widen

_is_plain = Plain(nn.Sequential, nn.Linear, Linear, nn.ReLU, nn.SiLU)


@MODELS.register_module()
class DINOHead(SetHead):
    """Predicts each layer's offsets from its anchors.

    Args:
        share_pred_layer: Whether all decoder layers share one class layer and one box MLP.
        num_reg_fcs: The hidden layers of a box MLP.
        logit_eps: The clamp of the inverse sigmoid, in predicting boxes.
        decoder_layers: K. The detector supplies this and the rest.
        scores_proposals: Whether there is one more branch, for the encoder's proposals.
        first_size_bias: Where the first layer's size deltas start.
        mlp_activation: Of the box MLPs.
        head: SetHead's arguments.
    """

    class_parts = ("cls_branches",)
    other_parts: ClassVar[tuple[str, ...]] = ("reg_branches",)

    @checked()
    def __init__(
        self,
        share_pred_layer: bool = False,
        num_reg_fcs: Whole = 2,
        logit_eps: Epsilon = 1e-5,
        decoder_layers: Count = 6,
        scores_proposals: bool = True,
        first_size_bias: float = 0.0,
        mlp_activation: Activation = "ReLU",
        **head: Any,
    ) -> None:
        super().__init__(**head)
        self.decoder_layers, self.shared, self.logit_eps = (
            decoder_layers,
            share_pred_layer,
            logit_eps,
        )
        self.num_reg_fcs, self.mlp_activation = num_reg_fcs, mlp_activation
        classes, deltas = Linear(self.embed_dims, self.cls_out_channels), self.box_mlp(4)
        if self.use_sigmoid:
            nn.init.constant_(classes.bias, PRIOR_LOGIT)
        self.cls_branches = self._branches(classes, scores_proposals)
        self.reg_branches = self._branches(deltas, scores_proposals)
        nn.init.constant_(deltas[-1].bias[2:], first_size_bias)

    def box_mlp(self, outputs: int) -> Any:
        """Its last layer starts at zero, so that a box starts as its anchor."""
        width, activation = self.embed_dims, getattr(nn, self.mlp_activation)
        last = Linear(width, outputs)
        nn.init.zeros_(last.weight)
        nn.init.zeros_(last.bias)
        pairs = ((Linear(width, width), activation()) for _ in range(self.num_reg_fcs))
        return nn.Sequential(*chain.from_iterable(pairs), last)

    def _branches(self, first: nn.Module, scores_proposals: bool) -> nn.ModuleList:
        later = range(self.decoder_layers - 1)
        branches = [first, *(first if self.shared else copy.deepcopy(first) for _ in later)]
        return nn.ModuleList(branches + [copy.deepcopy(first)] * scores_proposals)

    def classify(self, branch: int, hidden: Tensor) -> Tensor:
        with full_precision(hidden.device):
            return self.cls_branches[branch](widen(hidden))

    def regress(self, branch: int, hidden: Tensor) -> Tensor:
        with full_precision(hidden.device):
            return self.reg_branches[branch](widen(hidden))

    def is_rowwise(self, branch: int) -> bool:
        """Whether this branch gives the same for a row, whichever others it is given."""
        if (
            type(self).classify is not DINOHead.classify
            or type(self).regress is not DINOHead.regress
        ):
            return False
        return _is_plain(self.cls_branches[branch], self.reg_branches[branch])

    def each_layer(self, branches: nn.ModuleList, hidden: Tensor) -> Tensor:
        """Give the (K, B, Q, ...) outputs of the last K decoder layers each to its own branch."""
        layers = range(self.decoder_layers - len(hidden), self.decoder_layers)
        return _each(hidden, [branches[index] for index in layers])

    def predict_layers(self, decoded: Decoded) -> Predictions:
        logits = self.each_layer(self.cls_branches, decoded.hidden)
        deltas = self.each_layer(self.reg_branches, decoded.hidden)
        return Predictions(logits, decoded.moved(deltas, self.logit_eps))

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any) -> None:
        # Loading would otherwise keep the last layer's values for all, without a word.
        if self.shared:
            for key, value in state_dict.items():
                kind, _, rest = key.removeprefix(prefix).partition("_branches.")
                layer, _, name = rest.partition(".")
                if layer.isdigit() and 0 < int(layer) < self.decoder_layers:
                    first = state_dict.get(f"{prefix}{kind}_branches.0.{name}", value)
                    if not torch.equal(first, value):
                        raise InputError(
                            f"The checkpoint has a head for each layer ({key} differs from the "
                            "first), but the model has one for all. See its share_pred_layer or "
                            "with_box_refine."
                        )
        super()._load_from_state_dict(state_dict, prefix, *args)


@MODELS.register_module()
class DeformableDETRHead(DINOHead):
    """Takes DINOHead's arguments. Shared layers serve the proposals too."""

    def _branches(self, first: nn.Module, scores_proposals: bool) -> nn.ModuleList:
        if self.shared:
            return nn.ModuleList([first] * (self.decoder_layers + scores_proposals))
        return super()._branches(first, scores_proposals)


def _each(hidden: Tensor, branches: Sequence[Any]) -> Tensor:
    """Apply branch k to hidden[k], if possible as one batched product for each depth."""
    if all(branch is branches[0] for branch in branches):
        return each_layer(branches[0], hidden)
    chains = [list(branch) if type(branch) is nn.Sequential else [branch] for branch in branches]
    if not (_is_plain(*branches) and _are_alike(chains)):
        return torch.stack([branch(x) for branch, x in zip(branches, hidden, strict=True)])
    x = hidden.flatten(1, 2)
    for layers in zip(*chains, strict=True):
        if isinstance(layers[0], nn.Linear):
            weights = torch.stack([layer.weight for layer in layers])
            x = torch.baddbmm(torch.stack([layer.bias for layer in layers])[:, None], x, weights.mT)
        else:
            x = x.relu() if isinstance(layers[0], nn.ReLU) else nn.functional.silu(x)
    return x.unflatten(1, hidden.shape[1:3])


def _are_alike(chains: Sequence[Sequence[Any]]) -> bool:
    """Whether all are the same run of activations and of linear layers that have a bias."""

    def form(layer: Any) -> Any:
        if type(layer) in (nn.Linear, Linear) and layer.bias is not None:
            return layer.weight.shape
        return type(layer) if type(layer) in (nn.ReLU, nn.SiLU) else None

    first, *others = ([form(layer) for layer in layers] for layers in chains)
    return None not in first and all(other == first for other in others)
