Collections:
  - Name: DINO
    Metadata: {Training Data: COCO}
    Paper:
      URL: https://arxiv.org/abs/2203.03605
      Title: "DINO: DETR with Improved DeNoising Anchor Boxes for End-to-End Object Detection"
    README: configs/dino/README.md

# The results are the published ones: see README.md.
Models:
  - Name: dino-4scale_r50_8xb2-12e_coco
    Alias: dino-r50
    In Collection: DINO
    Config: configs/dino/dino-4scale_r50_8xb2-12e_coco.py
    Metadata: {Epochs: 12}
    Results: [{Task: Object Detection, Dataset: COCO, Metrics: {box AP: 49.0}}]
    Weights: https://download.openmmlab.com/mmdetection/v3.0/dino/dino-4scale_r50_8xb2-12e_coco/dino-4scale_r50_8xb2-12e_coco_20221202_182705-55b2bba2.pth
  - Name: dino-4scale_r50_8xb2-24e_coco
    In Collection: DINO
    Config: configs/dino/dino-4scale_r50_8xb2-24e_coco.py
    Metadata: {Epochs: 24}
    Results: [{Task: Object Detection, Dataset: COCO, Metrics: {box AP: 50.4}}]
  - Name: dino-4scale_r50_8xb2-36e_coco
    In Collection: DINO
    Config: configs/dino/dino-4scale_r50_8xb2-36e_coco.py
    Metadata: {Epochs: 36}
    Results: [{Task: Object Detection, Dataset: COCO, Metrics: {box AP: 50.9}}]
  - Name: dino-4scale_r50_improved_8xb2-12e_coco
    Alias: dino-r50-improved
    In Collection: DINO
    Config: configs/dino/dino-4scale_r50_improved_8xb2-12e_coco.py
    Metadata: {Epochs: 12}
    Results: [{Task: Object Detection, Dataset: COCO, Metrics: {box AP: 50.1}}]
    Weights: https://download.openmmlab.com/mmdetection/v3.0/dino/dino-4scale_r50_improved_8xb2-12e_coco/dino-4scale_r50_improved_8xb2-12e_coco_20230818_162607-6f47a913.pth
  - Name: dino-4scale_r50_fast_8xb2-12e_coco
    In Collection: DINO
    Config: configs/dino/dino-4scale_r50_fast_8xb2-12e_coco.py
    Metadata: {Epochs: 12}
    Results: []
  - Name: dino-5scale_r50_8xb2-12e_coco
    In Collection: DINO
    Config: configs/dino/dino-5scale_r50_8xb2-12e_coco.py
    Metadata: {Epochs: 12}
    Results: [{Task: Object Detection, Dataset: COCO, Metrics: {box AP: 49.4}}]
  - Name: dino-5scale_swin-l_8xb2-12e_coco
    Alias: dino-swin-l
    In Collection: DINO
    Config: configs/dino/dino-5scale_swin-l_8xb2-12e_coco.py
    Metadata: {Epochs: 12}
    Results: [{Task: Object Detection, Dataset: COCO, Metrics: {box AP: 57.2}}]
    Weights: https://download.openmmlab.com/mmdetection/v3.0/dino/dino-5scale_swin-l_8xb2-12e_coco/dino-5scale_swin-l_8xb2-12e_coco_20230228_072924-a654145f.pth
  - Name: dino-5scale_swin-l_8xb2-36e_coco
    In Collection: DINO
    Config: configs/dino/dino-5scale_swin-l_8xb2-36e_coco.py
    Metadata: {Epochs: 36}
    Results: [{Task: Object Detection, Dataset: COCO, Metrics: {box AP: 58.4}}]
