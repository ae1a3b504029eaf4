Collections:
  - Name: Conditional DETR
    Metadata: {Training Data: COCO}
    Paper:
      URL: https://arxiv.org/abs/2108.06152
      Title: "Conditional DETR for Fast Training Convergence"
    README: configs/conditional_detr/README.md

# The results are the published ones: see README.md.
Models:
  - Name: conditional-detr_r50_8xb2-50e_coco
    Alias: conditional-detr-r50
    In Collection: Conditional DETR
    Config: configs/conditional_detr/conditional-detr_r50_8xb2-50e_coco.py
    Metadata: {Epochs: 50}
    Results: [{Task: Object Detection, Dataset: COCO, Metrics: {box AP: 40.9}}]
    Weights: https://download.openmmlab.com/mmdetection/v3.0/conditional_detr/conditional-detr_r50_8xb2-50e_coco/conditional-detr_r50_8xb2-50e_coco_20221121_180202-c83a1dc0.pth
