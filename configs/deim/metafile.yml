Collections:
  - Name: DEIM
    Metadata: {Training Data: COCO}
    Paper:
      URL: https://arxiv.org/abs/2412.04234
      Title: "DEIM: DETR with Improved Matching for Fast Convergence"
    README: configs/deim/README.md

# The results are the published ones: see README.md.
Models:
  - Name: deim-dfine-n_4xb32-160e_coco
    In Collection: DEIM
    Config: configs/deim/deim-dfine-n_4xb32-160e_coco.py
    Metadata: {Epochs: 160}
    Results: [{Task: Object Detection, Dataset: COCO, Metrics: {box AP: 43.0}}]
  - Name: deim-dfine-s_4xb8-132e_coco
    In Collection: DEIM
    Config: configs/deim/deim-dfine-s_4xb8-132e_coco.py
    Metadata: {Epochs: 132}
    Results: [{Task: Object Detection, Dataset: COCO, Metrics: {box AP: 49.0}}]
  - Name: deim-dfine-m_4xb8-102e_coco
    In Collection: DEIM
    Config: configs/deim/deim-dfine-m_4xb8-102e_coco.py
    Metadata: {Epochs: 102}
    Results: [{Task: Object Detection, Dataset: COCO, Metrics: {box AP: 52.7}}]
  - Name: deim-dfine-l_4xb8-58e_coco
    In Collection: DEIM
    Config: configs/deim/deim-dfine-l_4xb8-58e_coco.py
    Metadata: {Epochs: 58}
    Results: [{Task: Object Detection, Dataset: COCO, Metrics: {box AP: 54.7}}]
  - Name: deim-dfine-x_4xb8-58e_coco
    In Collection: DEIM
    Config: configs/deim/deim-dfine-x_4xb8-58e_coco.py
    Metadata: {Epochs: 58}
    Results: [{Task: Object Detection, Dataset: COCO, Metrics: {box AP: 56.5}}]
  - Name: deim-rtdetrv2-r18_4xb4-120e_coco
    In Collection: DEIM
    Config: configs/deim/deim-rtdetrv2-r18_4xb4-120e_coco.py
    Metadata: {Epochs: 120}
    Results: [{Task: Object Detection, Dataset: COCO, Metrics: {box AP: 49.0}}]
  - Name: deim-rtdetrv2-r34_4xb4-120e_coco
    In Collection: DEIM
    Config: configs/deim/deim-rtdetrv2-r34_4xb4-120e_coco.py
    Metadata: {Epochs: 120}
    Results: [{Task: Object Detection, Dataset: COCO, Metrics: {box AP: 50.9}}]
  - Name: deim-rtdetrv2-r50_4xb4-60e_coco
    In Collection: DEIM
    Config: configs/deim/deim-rtdetrv2-r50_4xb4-60e_coco.py
    Metadata: {Epochs: 60}
    Results: [{Task: Object Detection, Dataset: COCO, Metrics: {box AP: 54.3}}]
  - Name: deim-rtdetrv2-r101_4xb4-60e_coco
    In Collection: DEIM
    Config: configs/deim/deim-rtdetrv2-r101_4xb4-60e_coco.py
    Metadata: {Epochs: 60}
    Results: [{Task: Object Detection, Dataset: COCO, Metrics: {box AP: 55.5}}]
