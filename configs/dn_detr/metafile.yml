Collections:
  - Name: DN-DETR
    Metadata: {Training Data: COCO}
    Paper:
      URL: https://arxiv.org/abs/2203.01305
      Title: "DN-DETR: Accelerate DETR Training by Introducing Query DeNoising"
    README: configs/dn_detr/README.md

# The results are the published ones: see README.md.
Models:
  - Name: dn-detr_r50_8xb2-50e_coco
    In Collection: DN-DETR
    Config: configs/dn_detr/dn-detr_r50_8xb2-50e_coco.py
    Metadata: {Epochs: 50}
    Results: [{Task: Object Detection, Dataset: COCO, Metrics: {box AP: 44.1}}]
  - Name: dn-detr_r50-dc5_8xb2-50e_coco
    In Collection: DN-DETR
    Config: configs/dn_detr/dn-detr_r50-dc5_8xb2-50e_coco.py
    Metadata: {Epochs: 50}
    Results: [{Task: Object Detection, Dataset: COCO, Metrics: {box AP: 46.3}}]
  - Name: dn-detr_r101_8xb2-50e_coco
    In Collection: DN-DETR
    Config: configs/dn_detr/dn-detr_r101_8xb2-50e_coco.py
    Metadata: {Epochs: 50}
    Results: [{Task: Object Detection, Dataset: COCO, Metrics: {box AP: 45.2}}]
  - Name: dn-detr_r101-dc5_8xb2-50e_coco
    In Collection: DN-DETR
    Config: configs/dn_detr/dn-detr_r101-dc5_8xb2-50e_coco.py
    Metadata: {Epochs: 50}
    Results: [{Task: Object Detection, Dataset: COCO, Metrics: {box AP: 47.3}}]
  - Name: dn-deformable-detr_r50_8xb2-50e_coco
    In Collection: DN-DETR
    Config: configs/dn_detr/dn-deformable-detr_r50_8xb2-50e_coco.py
    Metadata: {Epochs: 50}
    Results: [{Task: Object Detection, Dataset: COCO, Metrics: {box AP: 49.5}}]
