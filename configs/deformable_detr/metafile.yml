Collections:
  - Name: Deformable DETR
    Metadata: {Training Data: COCO}
    Paper:
      URL: https://arxiv.org/abs/2010.04159
      Title: "Deformable DETR: Deformable Transformers for End-to-End Object Detection"
    README: configs/deformable_detr/README.md

# The results are the published ones: see README.md.
Models:
  - Name: deformable-detr_r50_16xb2-50e_coco
    Alias: deformable-detr-r50
    In Collection: Deformable DETR
    Config: configs/deformable_detr/deformable-detr_r50_16xb2-50e_coco.py
    Metadata: {Epochs: 50}
    Results: [{Task: Object Detection, Dataset: COCO, Metrics: {box AP: 44.3}}]
    Weights: https://download.openmmlab.com/mmdetection/v3.0/deformable_detr/deformable-detr_r50_16xb2-50e_coco/deformable-detr_r50_16xb2-50e_coco_20221029_210934-6bc7d21b.pth
  - Name: deformable-detr-refine_r50_16xb2-50e_coco
    Alias: deformable-detr-refine-r50
    In Collection: Deformable DETR
    Config: configs/deformable_detr/deformable-detr-refine_r50_16xb2-50e_coco.py
    Metadata: {Epochs: 50}
    Results: [{Task: Object Detection, Dataset: COCO, Metrics: {box AP: 46.2}}]
    Weights: https://download.openmmlab.com/mmdetection/v3.0/deformable_detr/deformable-detr-refine_r50_16xb2-50e_coco/deformable-detr-refine_r50_16xb2-50e_coco_20221022_225303-844e0f93.pth
  - Name: deformable-detr-refine-twostage_r50_16xb2-50e_coco
    Alias: deformable-detr-twostage-r50
    In Collection: Deformable DETR
    Config: configs/deformable_detr/deformable-detr-refine-twostage_r50_16xb2-50e_coco.py
    Metadata: {Epochs: 50}
    Results: [{Task: Object Detection, Dataset: COCO, Metrics: {box AP: 47.0}}]
    Weights: https://download.openmmlab.com/mmdetection/v3.0/deformable_detr/deformable-detr-refine-twostage_r50_16xb2-50e_coco/deformable-detr-refine-twostage_r50_16xb2-50e_coco_20221021_184714-acc8a5ff.pth
