"""RT-DETR (arXiv 2304.08069) and RT-DETRv2 (2407.17140), which are one network."""

from typing import Any

from mmdino.compat.torch_ops import BatchNorm
from mmdino.config.options import Options, checked
from mmdino.denoising import RTDETRQueryGenerator
from mmdino.models.detectors.two_stage import TwoStageDetector
from mmdino.models.detectors.wiring import Wiring, build_denoising
from mmdino.models.heads import DINOHead
from mmdino.models.layers import HybridEncoder, Pyramid, RTDETRDecoder
from mmdino.models.layers.feed_forward import Activation
from mmdino.records import Predictions, Queries
from mmdino.registry import MODELS


class RealTimeDetector(TwoStageDetector):
    """What RT-DETR and D-FINE share: the queries are the encoder's best cells, content and all.

    Args:
        dn_cfg: The options of `RTDETRQueryGenerator`; None for no denoising.
        query_selection: The config of the part that selects among the proposals.
        norm_eval: Whether all batch norms keep their statistics in training, as small batches need.
    """

    @checked()
    def __init__(
        self,
        wiring: Wiring,
        /,
        dn_cfg: Options | None = None,
        query_selection: Options | None = None,
        norm_eval: bool = False,
        **parts: Any,
    ) -> None:
        super().__init__(wiring, **parts)
        self.add_proposals(query_selection)
        self.dn_query_generator = build_denoising(dn_cfg, RTDETRQueryGenerator, self.bbox_head)
        self.norm_eval = norm_eval

    def train(self, mode: bool = True) -> "RealTimeDetector":
        super().train(mode)
        for module in self.modules() if self.norm_eval else ():
            if isinstance(module, BatchNorm):
                module.eval()
        return self

    def make_queries(self, memory: Pyramid, scored: bool) -> tuple[Queries, Predictions | None]:
        best = self.proposer.for_best(memory, self.selection, self.num_queries, scored)
        boxes = best.box_logits.sigmoid()
        proposals = Predictions(best.logits[None], boxes[None]) if scored else None
        return Queries(best.features.detach(), boxes.detach()), proposals


@MODELS.register_module()
class RTDETR(RealTimeDetector):
    """DINO's decoder behind a hybrid encoder.

    Args:
        activation: Of the decoder's and the head's MLPs. DEIM's models have SiLU.
        parts: RealTimeDetector's `dn_cfg`, `query_selection` and `norm_eval`, and the following.
    """

    @checked()
    def __init__(self, activation: Activation = "ReLU", **parts: Any) -> None:
        facts = {"mlp_activation": activation, "look_forward": "twice"}
        super().__init__(Wiring(HybridEncoder, RTDETRDecoder, DINOHead, True, facts), **parts)
