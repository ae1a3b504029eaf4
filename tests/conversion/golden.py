"""The authors' own outputs, from ../shared/golden."""

import json
import runpy
from argparse import Namespace

import numpy as np
import torch
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData

from mmdino.utils.boxes import to_corners
from tests.support import shared


class Golden:
    def __init__(self, name):
        self.manifest = json.loads(shared("golden", f"{name}.json").read_text())
        self.fill = runpy.run_path(shared("golden", "fill.py"))
        with np.load(shared("golden", f"{name}.npz")) as arrays:
            vars(self).update({key: torch.from_numpy(array) for key, array in arrays.items()})
        self.tolerances = self.manifest["tolerances"]
        self.sizes = [tuple(size) for size in self.manifest["input"]["sizes"]]

    def state(self):
        state = self.fill["make_state_dict"](self.manifest)
        return {name: torch.from_numpy(array) for name, array in state.items()}

    def checkpoint(self):
        return {"model": self.state(), "args": Namespace(**self.manifest["args"]), "epoch": 11}

    def batch(self):
        padded = tuple(map(max, *self.sizes))
        images, samples = torch.zeros(2, 3, *padded), []
        for index, pixels in enumerate(self.fill["make_images"](self.manifest)):
            (h, w), count = self.sizes[index], self.gt_counts[index]
            original_h, original_w = self.manifest["input"]["original_sizes"][index]
            images[index, :, :h, :w] = torch.from_numpy(pixels)
            truth = InstanceData(
                bboxes=to_corners(self.gt_boxes[index, :count]) * torch.tensor([w, h, w, h]),
                labels=self.gt_labels[index, :count].long(),
            )
            meta = {"img_shape": (h, w), "scale_factor": (w / original_w, h / original_h)}
            samples.append(DetDataSample(gt_instances=truth, metainfo=meta))
        return images, samples

    def assert_same_detections(self, samples):
        for image, sample in enumerate(samples):
            found, scores = sample.pred_instances.detach(), self.det_scores[image]
            assert (found.scores - scores).abs().max() <= self.tolerances["det_scores_atol"]
            gaps = scores[:-1] - scores[1:] > 1e-4
            clear = (gaps[:-1] & gaps[1:]).nonzero()[:, 0] + 1
            assert found.labels[clear].tolist() == self.det_labels[image, clear].tolist() != []
            error = (found.bboxes[clear] - self.det_boxes[image, clear]).abs().max()
            assert error <= self.tolerances["det_boxes_atol"]

    def inject_noise(self, generator):
        """The authors' draws, so that our own formulas turn them into noised boxes."""
        generator.draw = lambda labels: (
            self.dn_labels.long().clamp(min=0).view(labels.shape),
            self.dn_box_noise.view(*labels.shape, 4) * generator.bounds[1],
        )
