"""DN-DETR (arXiv 2203.01305) and, with no denoising, DAB-DETR (arXiv 2201.12329)."""

from typing import Any, Literal

from torch import Tensor, nn

from mmdino.config.options import Options, Whole, checked
from mmdino.denoising import DnQueryGenerator
from mmdino.errors import InputError
from mmdino.models.detectors.base import SetDetector
from mmdino.models.detectors.wiring import Wiring, build_denoising
from mmdino.models.heads import DABDETRHead
from mmdino.models.layers import DABDecoder, DenseEncoder, Pyramid
from mmdino.records import Predictions, Queries
from mmdino.registry import MODELS
from mmdino.utils.embedding import table_of


@MODELS.register_module(name=["DNDETR", "DABDETR"])
class DNDETR(SetDetector):
    """Takes the `model` dict of a stock DAB-DETR config. Its queries are learned anchor boxes.

    Args:
        num_patterns: The learned contents that each anchor is given in turn; with 0, just zeros.
        look_forward: With "twice", a layer's box loss also trains the layer before.
        dn_cfg: The options of `DnQueryGenerator`. With None, this is DAB-DETR.
    """

    query_parts = ("query_embedding",)

    # mmdet documents with_random_refpoints as freezing the anchors' centres, but it does not.
    @checked(with_random_refpoints=Literal[False])
    def __init__(
        self,
        num_patterns: Whole = 0,
        look_forward: Literal["twice", "once"] = "twice",
        dn_cfg: Options | None = None,
        **parts: Any,
    ) -> None:
        facts = {"look_forward": look_forward, "scale_positions": True}
        super().__init__(Wiring(DenseEncoder, DABDecoder, DABDETRHead, False, facts), **parts)
        self.query_embedding = nn.Embedding(self.num_queries, 4)
        self.patterns = nn.Embedding(num_patterns, self.embed_dims) if num_patterns else None
        kind = DnQueryGenerator  # the matching queries start from its table too
        self.dn_query_generator = build_denoising(dn_cfg, kind, self.bbox_head, base=kind)

    def make_queries(self, memory: Pyramid, scored: bool) -> tuple[Queries, Predictions | None]:
        """Each pattern in turn, on every anchor."""
        anchors = table_of(self.query_embedding).sigmoid()
        content = anchors.new_zeros(1, self.embed_dims)
        if self.dn_query_generator is not None:
            content = self.dn_query_generator.unknown()
        if self.patterns is not None:
            content = content + table_of(self.patterns)
        batch, copies = (memory.images, -1, -1), len(content)
        content = content.repeat_interleave(len(anchors), 0)
        return Queries(content.expand(batch), anchors.repeat(copies, 1).expand(batch)), None

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
        # mmengine would only log the spare tensor, and the model would then detect badly.
        table = f"{prefix}dn_query_generator.label_embedding.weight"
        if self.dn_query_generator is None and table in state_dict:
            raise InputError(
                "The checkpoint is DN-DETR's, whose queries start from its label table even at "
                "inference, but model.dn_cfg is None. Use the config that it was trained with."
            )
        super()._load_from_state_dict(state_dict, prefix, *args)
