Collections:
  - Name: DAB-DETR
    Metadata: {Training Data: COCO}
    Paper:
      URL: https://arxiv.org/abs/2201.12329
      Title: "DAB-DETR: Dynamic Anchor Boxes are Better Queries for DETR"
    README: configs/dab_detr/README.md

# The results are the published ones: see README.md.
Models:
  - Name: dab-detr_r50_8xb2-50e_coco
    Alias: dab-detr-r50
    In Collection: DAB-DETR
    Config: configs/dab_detr/dab-detr_r50_8xb2-50e_coco.py
    Metadata: {Epochs: 50}
    Results: [{Task: Object Detection, Dataset: COCO, Metrics: {box AP: 42.2}}]
    Weights: https://download.openmmlab.com/mmdetection/v3.0/dab_detr/dab-detr_r50_8xb2-50e_coco/dab-detr_r50_8xb2-50e_coco_20221122_120837-c1035c8c.pth
  - Name: dab-detr_r50-dc5_8xb2-50e_coco
    In Collection: DAB-DETR
    Config: configs/dab_detr/dab-detr_r50-dc5_8xb2-50e_coco.py
    Metadata: {Epochs: 50}
    Results: [{Task: Object Detection, Dataset: COCO, Metrics: {box AP: 44.5}}]
  - Name: dab-detr_r101_8xb2-50e_coco
    In Collection: DAB-DETR
    Config: configs/dab_detr/dab-detr_r101_8xb2-50e_coco.py
    Metadata: {Epochs: 50}
    Results: [{Task: Object Detection, Dataset: COCO, Metrics: {box AP: 43.5}}]
  - Name: dab-detr_r101-dc5_8xb2-50e_coco
    In Collection: DAB-DETR
    Config: configs/dab_detr/dab-detr_r101-dc5_8xb2-50e_coco.py
    Metadata: {Epochs: 50}
    Results: [{Task: Object Detection, Dataset: COCO, Metrics: {box AP: 45.8}}]
