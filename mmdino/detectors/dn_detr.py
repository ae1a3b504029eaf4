"""DN-DETR (arXiv 2203.01305) and, with no denoising, DAB-DETR (arXiv 2201.12329)."""

from typing import Any

from torch import Tensor, nn

from mmdino.denoising import DnQueryGenerator
from mmdino.detectors import stock_config
from mmdino.detectors.dense import DenseDetector
from mmdino.errors import InputError
from mmdino.heads import DABDETRHead
from mmdino.layers.anchor_decoder import Refinement
from mmdino.layers.conditional_decoder import ConditionalDecoder
from mmdino.layers.embedding import table_of
from mmdino.layers.pyramid import Pyramid
from mmdino.records import Outputs, Queries, Targets
from mmdino.registry import MODELS
from mmdino.section import Section


@MODELS.register_module(name=["DNDETR", "DABDETR"])
class DNDETR(DenseDetector):
    """Takes the `model` dict of a stock DAB-DETR config, and `dn_cfg`."""

    bbox_head: DABDETRHead

    def __init__(self, **config: Any) -> None:
        model = Section("model", config)
        super().__init__(model, DABDETRHead, scale_positions=True)
        model.choice("with_random_refpoints", False)  # mmdet's freezes nothing, against its word
        decoder, width = model.child("decoder"), self.embed_dims
        self.decoder = ConditionalDecoder(
            *stock_config.read_conditional_decoder(decoder, width),
            Refinement(
                decoder.number("logit_eps", 1e-5, least=1e-12, most=0.5),
                look_forward_twice=model.choice("look_forward", "twice", "once") == "twice",
            ),
            stock_config.read_norm(decoder.child("post_norm_cfg"), width),
        )
        self.query_embedding = nn.Embedding(self.num_queries, 4)
        patterns = model.count("num_patterns", 0, least=0)
        self.patterns = nn.Embedding(patterns, width) if patterns else None
        classes = self.bbox_head.num_classes
        self.dn_query_generator = stock_config.read_denoising(
            model, DnQueryGenerator, classes, width
        )
        model.close()

    def make_queries(self, images: int) -> Queries:
        """Each pattern in turn, on every anchor."""
        anchors = table_of(self.query_embedding).sigmoid()
        content = anchors.new_zeros(1, self.embed_dims)
        if self.dn_query_generator is not None:
            content = self.dn_query_generator.unknown()
        if self.patterns is not None:
            content = content + table_of(self.patterns)
        return Queries(
            content.repeat_interleave(len(anchors), 0).expand(images, -1, -1),
            anchors.repeat(len(content), 1).expand(images, -1, -1),
        )

    def transform(self, pyramid: Pyramid, targets: Targets | None, all_layers: bool) -> Outputs:
        queries = self.make_queries(pyramid.images)
        if targets is not None and self.dn_query_generator is not None:
            queries = self.dn_query_generator(queries, targets)
        decoded = self.decoder(queries, self.encode(pyramid), self.bbox_head.regress, all_layers)
        return Outputs(self.bbox_head(decoded), None, queries.denoising)

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
        # mmengine would only log the spare tensor, and the model would then detect badly.
        table = f"{prefix}dn_query_generator.label_embedding.weight"
        if self.dn_query_generator is None and table in state_dict:
            raise InputError(
                "The checkpoint is DN-DETR's, whose queries start from its label table even at "
                "inference, but model.dn_cfg is None. Use the config that it was trained with."
            )
        super()._load_from_state_dict(state_dict, prefix, *args)
