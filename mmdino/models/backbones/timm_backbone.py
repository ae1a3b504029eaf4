"""Any of timm's networks that can give feature maps."""

from collections.abc import Sequence
from typing import Any

import torch
from mmengine.model import BaseModule
from torch import Tensor

from mmdino.compat.torch_ops import BatchNorm
from mmdino.config.options import checked
from mmdino.errors import InputError
from mmdino.registry import MODELS

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@MODELS.register_module()
class TimmBackbone(BaseModule):
    """Takes RGB with ImageNet's normalisation, as our configs give, and converts to the network's.

    Args:
        model_name: timm's.
        pretrained: Whether to fetch timm's weights, which happens only when training starts.
        out_indices: The stages whose maps it gives.
        norm_eval: Whether batch norms keep their statistics in training.
        init_cfg: mmengine's.
        options: Those of `timm.create_model`.
    """

    fetches_weights = True  # so a config that a checkpoint stores may not name it
    gain: Tensor
    shift: Tensor

    @checked()
    def __init__(
        self,
        model_name: str,
        pretrained: bool = True,
        out_indices: Sequence[int] = (-3, -2, -1),
        norm_eval: bool = True,
        init_cfg: Any = None,
        **options: Any,
    ) -> None:
        super().__init__(init_cfg)
        self.pretrained, self.norm_eval = pretrained, norm_eval
        self.options = {"model_name": model_name, "out_indices": tuple(out_indices), **options}
        self.network = self._create(pretrained=False)
        own = self.network.pretrained_cfg
        mean, std, own_mean, own_std = (
            torch.tensor(values).view(-1, 1, 1)
            for values in (IMAGENET_MEAN, IMAGENET_STD, own["mean"], own["std"])
        )
        for name, term in (("gain", std / own_std), ("shift", (mean - own_mean) / own_std)):
            # Channels that are not red, green and blue all get the mean of those three's.
            is_rgb = options.get("in_chans", len(term)) == len(term)
            self.register_buffer(name, term if is_rgb else term.mean(), persistent=False)

    def _create(self, pretrained: bool) -> Any:
        try:
            import timm
        except ImportError as error:
            raise InputError('TimmBackbone needs timm: pip install ".[timm]"') from error
        return timm.create_model(**self.options, pretrained=pretrained, features_only=True)

    def init_weights(self) -> None:
        if self.pretrained:
            self.network.load_state_dict(self._create(pretrained=True).state_dict())
        super().init_weights()

    def train(self, mode: bool = True) -> "TimmBackbone":
        super().train(mode)
        for module in self.modules() if self.norm_eval else ():
            if isinstance(module, BatchNorm):
                module.eval()
        return self

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        maps = self.network(images * self.gain + self.shift)
        # timm's Swin and its kin put the channels last.
        is_last = getattr(self.network, "output_fmt", "NCHW") == "NHWC"
        return tuple(level.permute(0, 3, 1, 2) if is_last else level for level in maps)
