"""The OneDL fork's DINO has an anchor encoding twice as wide. As an oracle it must have mmdet's."""

from unittest import mock

from mmdet.models.layers.transformer import MLP, dino_layers

from mmdino.apis.doctor.health import installed

FORKED_DINO = "onedl-mmdetection" in installed()


def restore_stock_dino():
    decoder, encode = dino_layers.DinoTransformerDecoder, dino_layers.coordinate_to_encoding

    def init_layers(self, forked=decoder._init_layers):
        with mock.patch.object(dino_layers, "MLP", lambda inputs, *rest: MLP(inputs // 2, *rest)):
            forked(self)

    decoder._init_layers = init_layers
    dino_layers.coordinate_to_encoding = lambda boxes, num_feats: encode(boxes, num_feats // 2)
