"""The heads of the dense models: one class layer and one box perceptron serve every layer."""

from typing import Any

from torch import Tensor, nn

from mmdino.boxes import move
from mmdino.heads.base import PRIOR_LOGIT, SetHead
from mmdino.heads.detections import DetectionSettings
from mmdino.layers.feed_forward import MLP, FeedForward
from mmdino.layers.options import FeedForwardOptions
from mmdino.matching import HungarianAssigner
from mmdino.records import Decoded, Predictions
from mmdino.registry import MODELS
from mmdino.runtime import full_precision, widen
from mmdino.section import Section


@MODELS.register_module()
class DETRHead(SetHead):
    """The detector supplies the named arguments; the rest is `bbox_head` of the config."""

    def __init__(
        self,
        assigner: HungarianAssigner | None = None,
        detection: DetectionSettings | None = None,
        **bbox_head: Any,
    ) -> None:
        options = Section("model.bbox_head", bbox_head)
        super().__init__(options, assigner, detection)
        width, depth = self.embed_dims, options.count("num_reg_fcs", 2, least=2)
        options.close()
        self.fc_cls = nn.Linear(width, self.cls_out_channels)
        self.reg_ffn = FeedForward(width, FeedForwardOptions(width, depth, 0, nn.ReLU))
        self.fc_reg = nn.Linear(width, 4)

    def predict_layers(self, decoded: Decoded) -> Predictions:
        boxes = self.fc_reg(self.reg_ffn(decoded.hidden).relu()).sigmoid()
        return Predictions(self.fc_cls(decoded.hidden), boxes)


@MODELS.register_module()
class DABDETRHead(SetHead):
    """Predicts offsets from anchors, for DAB-DETR and DN-DETR."""

    def __init__(
        self,
        assigner: HungarianAssigner | None = None,
        detection: DetectionSettings | None = None,
        **bbox_head: Any,
    ) -> None:
        options = Section("model.bbox_head", bbox_head)
        super().__init__(options, assigner, detection)
        self.logit_eps = options.number("logit_eps", 1e-3, least=1e-12, most=0.5)
        hidden_layers = options.count("num_reg_fcs", 2, least=0)
        options.close()
        self.fc_cls = nn.Linear(self.embed_dims, self.cls_out_channels)
        self.fc_reg = MLP(*[self.embed_dims] * (hidden_layers + 1), 4)
        if self.use_sigmoid:
            nn.init.constant_(self.fc_cls.bias, PRIOR_LOGIT)
        for parameter in self.fc_reg.layers[-1].parameters():
            nn.init.zeros_(parameter)

    def regress(self, layer: int, hidden: Tensor) -> Tensor:
        with full_precision(hidden.device):
            return self.fc_reg(widen(hidden))

    def predict_layers(self, decoded: Decoded) -> Predictions:
        hidden, anchors = decoded
        assert anchors is not None
        return Predictions(self.fc_cls(hidden), move(anchors, self.fc_reg(hidden), self.logit_eps))
