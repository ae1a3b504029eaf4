Collections:
  - Name: RT-DETR
    Metadata: {Training Data: COCO}
    Paper:
      URL: https://arxiv.org/abs/2304.08069
      Title: "DETRs Beat YOLOs on Real-time Object Detection"
    README: configs/rtdetr/README.md

# The results are the published ones: see README.md.
Models:
  - Name: rtdetr-r18_4xb4-72e_coco
    In Collection: RT-DETR
    Config: configs/rtdetr/rtdetr-r18_4xb4-72e_coco.py
    Metadata: {Epochs: 72}
    Results: [{Task: Object Detection, Dataset: COCO, Metrics: {box AP: 46.5}}]
  - Name: rtdetr-r34_4xb4-72e_coco
    In Collection: RT-DETR
    Config: configs/rtdetr/rtdetr-r34_4xb4-72e_coco.py
    Metadata: {Epochs: 72}
    Results: [{Task: Object Detection, Dataset: COCO, Metrics: {box AP: 48.9}}]
  - Name: rtdetr-r50_4xb4-72e_coco
    In Collection: RT-DETR
    Config: configs/rtdetr/rtdetr-r50_4xb4-72e_coco.py
    Metadata: {Epochs: 72}
    Results: [{Task: Object Detection, Dataset: COCO, Metrics: {box AP: 53.1}}]
  - Name: rtdetr-r101_4xb4-72e_coco
    In Collection: RT-DETR
    Config: configs/rtdetr/rtdetr-r101_4xb4-72e_coco.py
    Metadata: {Epochs: 72}
    Results: [{Task: Object Detection, Dataset: COCO, Metrics: {box AP: 54.3}}]
  - Name: rtdetrv2-r18_4xb4-120e_coco
    In Collection: RT-DETR
    Config: configs/rtdetr/rtdetrv2-r18_4xb4-120e_coco.py
    Metadata: {Epochs: 120}
    Results: [{Task: Object Detection, Dataset: COCO, Metrics: {box AP: 48.1}}]
  - Name: rtdetrv2-r34_4xb4-120e_coco
    In Collection: RT-DETR
    Config: configs/rtdetr/rtdetrv2-r34_4xb4-120e_coco.py
    Metadata: {Epochs: 120}
    Results: [{Task: Object Detection, Dataset: COCO, Metrics: {box AP: 49.9}}]
  - Name: rtdetrv2-r50_4xb4-72e_coco
    In Collection: RT-DETR
    Config: configs/rtdetr/rtdetrv2-r50_4xb4-72e_coco.py
    Metadata: {Epochs: 72}
    Results: [{Task: Object Detection, Dataset: COCO, Metrics: {box AP: 53.4}}]
  - Name: rtdetrv2-r101_4xb4-72e_coco
    In Collection: RT-DETR
    Config: configs/rtdetr/rtdetrv2-r101_4xb4-72e_coco.py
    Metadata: {Epochs: 72}
    Results: [{Task: Object Detection, Dataset: COCO, Metrics: {box AP: 54.3}}]
