"""The heads of the dense models: one class layer and one box MLP serve every layer."""

from typing import Annotated, Any

from torch import Tensor, nn

from mmdino.config.options import Bounds, Epsilon, Whole, checked
from mmdino.models.heads.base import PRIOR_LOGIT, SetHead
from mmdino.models.layers.feed_forward import MLP, FeedForward
from mmdino.records import Decoded, Predictions
from mmdino.registry import MODELS
from mmdino.utils.runtime import full_precision, widen


@MODELS.register_module()
class DETRHead(SetHead):
    """Predicts each box from nothing but its query.

    Args:
        num_reg_fcs: The hidden layers of the box MLP.
        head: SetHead's arguments.
    """

    class_parts, other_parts = ("fc_cls",), ("reg_ffn", "fc_reg")

    @checked()
    def __init__(self, num_reg_fcs: Annotated[int, Bounds(2)] = 2, **head: Any) -> None:
        super().__init__(**head)
        width = self.embed_dims
        self.fc_cls = nn.Linear(width, self.cls_out_channels)
        self.reg_ffn = FeedForward(width, width, num_reg_fcs)
        self.fc_reg = nn.Linear(width, 4)
        for layer in self.reg_ffn.modules():  # outside the transformer, mmdet keeps torch's start
            if isinstance(layer, nn.Linear):
                layer.reset_parameters()

    def box_logits(self, hidden: Tensor) -> Tensor:
        return self.fc_reg(self.reg_ffn(hidden).relu())

    def predict_layers(self, decoded: Decoded) -> Predictions:
        return Predictions(self.fc_cls(decoded.hidden), self.box_logits(decoded.hidden).sigmoid())


@MODELS.register_module()
class DABDETRHead(SetHead):
    """Predicts offsets from anchors, for DAB-DETR and DN-DETR.

    Args:
        num_reg_fcs: The hidden layers of the box MLP.
        logit_eps: The clamp of the inverse sigmoid, in predicting boxes.
        head: SetHead's arguments.
    """

    class_parts, other_parts = ("fc_cls",), ("fc_reg",)

    @checked()
    def __init__(self, num_reg_fcs: Whole = 2, logit_eps: Epsilon = 1e-3, **head: Any) -> None:
        super().__init__(**head)
        self.logit_eps = logit_eps
        self.fc_cls = nn.Linear(self.embed_dims, self.cls_out_channels)
        self.fc_reg = MLP(*[self.embed_dims] * (num_reg_fcs + 1), 4)
        if self.use_sigmoid:
            nn.init.constant_(self.fc_cls.bias, PRIOR_LOGIT)
        for parameter in self.fc_reg.layers[-1].parameters():
            nn.init.zeros_(parameter)

    def regress(self, layer: int, hidden: Tensor) -> Tensor:
        with full_precision(hidden.device):
            return self.fc_reg(widen(hidden))

    def predict_layers(self, decoded: Decoded) -> Predictions:
        boxes = decoded.moved(self.fc_reg(decoded.hidden), self.logit_eps)
        return Predictions(self.fc_cls(decoded.hidden), boxes)
