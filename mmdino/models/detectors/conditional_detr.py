"""Conditional DETR for Fast Training Convergence (arXiv 2108.06152)."""

from dataclasses import replace
from typing import Any

from torch import nn

from mmdino.config.options import Count, checked
from mmdino.models.detectors.detr import DETR
from mmdino.models.heads import DETRHead
from mmdino.models.heads.base import PRIOR_LOGIT
from mmdino.models.layers import MLP, ConditionalDecoderLayer, DenseDecoder, Memory, Pyramid
from mmdino.models.layers.feed_forward import with_xavier
from mmdino.models.layers.positional_encoding import AnchorEncoding
from mmdino.models.layers.refinement import Regress
from mmdino.models.layers.stack import layer_slot
from mmdino.records import Decoded, Predictions, Queries
from mmdino.registry import MODELS
from mmdino.utils.boxes import as_boxes
from mmdino.utils.runtime import widen

LOGIT_EPS = 1e-5


@MODELS.register_module()
class ConditionalDecoder(DenseDecoder):
    """Each query has a point, and its content decides how it attends around that point.

    Args:
        embed_dims: The model's width, E.
        decoder: DenseDecoder's arguments.
    """

    slots = DenseDecoder.slots | layer_slot(ConditionalDecoderLayer)

    @checked()
    def __init__(self, embed_dims: Count, **decoder: Any) -> None:
        super().__init__(**decoder)
        self.anchor_encoding = AnchorEncoding(embed_dims)
        self.query_scale = with_xavier(MLP(embed_dims, embed_dims, embed_dims))
        self.ref_point_head = with_xavier(MLP(embed_dims, embed_dims, 2))

    def forward(
        self, queries: Queries, pyramid: Pyramid, regress: Regress, all_layers: bool
    ) -> Decoded:
        memory, content, hidden = Memory.of(pyramid), queries.content, []
        points = widen(self.ref_point_head(queries.positions)).sigmoid()
        encoded = self.anchor_encoding(points)
        for index in range(self.num_layers):
            centres = encoded * self.query_scale(content) if index else encoded
            content = self.run_layer(index, content, queries.positions, centres, None, memory)
            hidden.append(content)
        states = self.normalised(hidden, all_layers)
        return Decoded(states, as_boxes(points).expand(states.shape[0], -1, -1, -1))


@MODELS.register_module()
class ConditionalDETRHead(DETRHead):
    """Predicts each box's centre from its query's point. Takes DETRHead's arguments."""

    def __init__(self, **head: Any) -> None:
        super().__init__(**head)
        if self.use_sigmoid:
            nn.init.constant_(self.fc_cls.bias, PRIOR_LOGIT)

    def predict_layers(self, decoded: Decoded) -> Predictions:
        boxes = decoded.moved(self.box_logits(decoded.hidden), LOGIT_EPS)
        return Predictions(self.fc_cls(decoded.hidden), boxes)


@MODELS.register_module()
class ConditionalDETR(DETR):
    """Takes the `model` dict of a stock Conditional DETR config."""

    wiring = replace(DETR.wiring, decoder=ConditionalDecoder, head=ConditionalDETRHead)
