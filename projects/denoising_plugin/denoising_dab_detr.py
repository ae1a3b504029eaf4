"""mmdet's own DAB-DETR, trained with mmdino's contrastive denoising queries."""

from typing import Any

import torch
from mmdet.models import DABDETR
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy
from torch import Tensor

from mmdino.denoising import CdnQueryGenerator
from mmdino.records import DenoisingPlan, Queries, Targets


@MODELS.register_module()
class DenoisingDABDETR(DABDETR):
    def __init__(self, dn_cfg: dict[str, Any], **config: Any) -> None:
        super().__init__(**config)
        classes = self.bbox_head.num_classes
        self.dn_query_generator = CdnQueryGenerator(classes, self.embed_dims, **dn_cfg)

    def loss(self, images: Tensor, samples: list[DetDataSample]) -> dict[str, Tensor]:
        encoder_inputs, inputs = self.pre_transformer(self.extract_feat(images), samples)
        inputs |= self.pre_decoder(**self.forward_encoder(**encoder_inputs))[0]

        # 1. Put noised copies of the true boxes before the model's own queries.
        truth, metas = [s.gt_instances for s in samples], [s.metainfo for s in samples]
        targets = Targets.pad(
            [t.labels for t in truth], [t.bboxes for t in truth], [s.img_shape for s in samples]
        )
        own = Queries(inputs["query"], inputs["query_pos"].sigmoid())
        content, anchors, blocked, plan = self.dn_query_generator(own, targets)

        # 2. Decode both kinds, with the mask that hides the truth from the model's own.
        decoded = self.decoder(
            query=content,
            query_pos=anchors.logit(1e-5),
            self_attn_masks=blocked,
            key=inputs["memory"],
            key_pos=inputs["memory_pos"],
            key_padding_mask=inputs["memory_mask"],
            reg_branches=self.bbox_head.fc_reg,
        )
        logits, boxes = self.bbox_head(*decoded)

        # 3. The model's own queries are matched as before. The plan has the others' boxes.
        cut = plan.slots
        losses = self.bbox_head.loss_by_feat(logits[:, :, cut:], boxes[:, :, cut:], truth, metas)
        return losses | self.denoising_losses(logits[:, :, :cut], boxes[:, :, :cut], plan, targets)

    def denoising_losses(
        self, logits: Tensor, boxes: Tensor, plan: DenoisingPlan, targets: Targets
    ) -> dict[str, Tensor]:
        """Summed over the layers."""
        head, layers = self.bbox_head, len(logits)
        image, slot, box = (indices[0] for indices in plan.pairs)
        if not len(image):
            return {f"dn_loss_{kind}": logits.sum() for kind in ("cls", "bbox", "iou")}  # zeros
        labels = torch.full(logits.shape[:3], head.num_classes, device=logits.device)
        labels[:, image, slot] = targets.labels[image, box]
        found = boxes[:, image, slot].flatten(0, 1)
        wanted = targets.boxes[image, box].repeat(layers, 1)
        corners, divisor = map(bbox_cxcywh_to_xyxy, (found, wanted)), {"avg_factor": len(image)}
        return {
            "dn_loss_cls": head.loss_cls(logits.flatten(0, 2), labels.flatten(), **divisor),
            "dn_loss_bbox": head.loss_bbox(found, wanted, **divisor),
            "dn_loss_iou": head.loss_iou(*corners, **divisor),
        }
