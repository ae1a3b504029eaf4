Collections:
  - Name: DETR
    Metadata: {Training Data: COCO}
    Paper:
      URL: https://arxiv.org/abs/2005.12872
      Title: "End-to-End Object Detection with Transformers"
    README: configs/detr/README.md

# The results are the published ones: see README.md.
Models:
  - Name: detr_r50_8xb2-150e_coco
    In Collection: DETR
    Config: configs/detr/detr_r50_8xb2-150e_coco.py
    Metadata: {Epochs: 150}
    Results: [{Task: Object Detection, Dataset: COCO, Metrics: {box AP: 39.9}}]
    Weights: https://download.openmmlab.com/mmdetection/v3.0/detr/detr_r50_8xb2-150e_coco/detr_r50_8xb2-150e_coco_20221023_153551-436d03e8.pth
  - Name: detr_r50_8xb2-500e_coco
    In Collection: DETR
    Config: configs/detr/detr_r50_8xb2-500e_coco.py
    Metadata: {Epochs: 500}
    Results: [{Task: Object Detection, Dataset: COCO, Metrics: {box AP: 42.0}}]
  - Name: detr_r50-dc5_8xb2-500e_coco
    In Collection: DETR
    Config: configs/detr/detr_r50-dc5_8xb2-500e_coco.py
    Metadata: {Epochs: 500}
    Results: [{Task: Object Detection, Dataset: COCO, Metrics: {box AP: 43.3}}]
  - Name: detr_r101_8xb2-500e_coco
    In Collection: DETR
    Config: configs/detr/detr_r101_8xb2-500e_coco.py
    Metadata: {Epochs: 500}
    Results: [{Task: Object Detection, Dataset: COCO, Metrics: {box AP: 43.5}}]
  - Name: detr_r101-dc5_8xb2-500e_coco
    In Collection: DETR
    Config: configs/detr/detr_r101-dc5_8xb2-500e_coco.py
    Metadata: {Epochs: 500}
    Results: [{Task: Object Detection, Dataset: COCO, Metrics: {box AP: 44.9}}]
