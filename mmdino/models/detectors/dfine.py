"""D-FINE (arXiv 2410.13842), which DEIM (2412.04234) trains with other data and losses."""

from typing import Any

from mmdino.config.options import at, checked
from mmdino.models.detectors.rtdetr import RealTimeDetector
from mmdino.models.detectors.wiring import Wiring
from mmdino.models.heads import DFINEHead
from mmdino.models.layers import DFINEDecoder, HybridEncoder
from mmdino.models.layers.distribution import EdgeBins
from mmdino.models.layers.feed_forward import Activation
from mmdino.models.losses import DFINECriterion
from mmdino.registry import MODELS


@MODELS.register_module()
class DFINE(RealTimeDetector):
    """RT-DETR with a distribution for each edge of a box, which the last layer teaches the others.

    Args:
        activation: Of the decoder's and the head's MLPs. DEIM's models have SiLU.
        reg_max: The bins of an edge, less one. It is even.
        reg_scale: The larger, the finer the middle bins.
        reg_range: The outermost bins lie twice this many of a box's sides away; the authors' `up`.
        parts: RealTimeDetector's `dn_cfg`, `query_selection` and `norm_eval`, and the following.
    """

    @checked()
    def __init__(
        self,
        activation: Activation = "ReLU",
        reg_max: int = 32,
        reg_scale: float = 4.0,
        reg_range: float = 0.5,
        **parts: Any,
    ) -> None:
        with at("model"):  # so that a fault is named where the config has it
            EdgeBins(reg_max, reg_scale, reg_range)
        facts = dict(
            mlp_activation=activation, reg_max=reg_max, reg_scale=reg_scale, reg_range=reg_range
        )
        kinds = HybridEncoder, DFINEDecoder, DFINEHead
        super().__init__(Wiring(*kinds, True, facts, criterion=DFINECriterion), **parts)
