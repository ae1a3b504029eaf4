Collections:
  - Name: D-FINE
    Metadata: {Training Data: COCO}
    Paper:
      URL: https://arxiv.org/abs/2410.13842
      Title: "D-FINE: Redefine Regression Task in DETRs as Fine-grained Distribution Refinement"
    README: configs/dfine/README.md

# The results are the published ones: see README.md.
Models:
  - Name: dfine-n_4xb32-160e_coco
    In Collection: D-FINE
    Config: configs/dfine/dfine-n_4xb32-160e_coco.py
    Metadata: {Epochs: 160}
    Results: [{Task: Object Detection, Dataset: COCO, Metrics: {box AP: 42.8}}]
  - Name: dfine-s_4xb8-132e_coco
    In Collection: D-FINE
    Config: configs/dfine/dfine-s_4xb8-132e_coco.py
    Metadata: {Epochs: 132}
    Results: [{Task: Object Detection, Dataset: COCO, Metrics: {box AP: 48.5}}]
  - Name: dfine-m_4xb8-132e_coco
    In Collection: D-FINE
    Config: configs/dfine/dfine-m_4xb8-132e_coco.py
    Metadata: {Epochs: 132}
    Results: [{Task: Object Detection, Dataset: COCO, Metrics: {box AP: 52.3}}]
  - Name: dfine-l_4xb8-80e_coco
    In Collection: D-FINE
    Config: configs/dfine/dfine-l_4xb8-80e_coco.py
    Metadata: {Epochs: 80}
    Results: [{Task: Object Detection, Dataset: COCO, Metrics: {box AP: 54.0}}]
  - Name: dfine-x_4xb8-80e_coco
    In Collection: D-FINE
    Config: configs/dfine/dfine-x_4xb8-80e_coco.py
    Metadata: {Epochs: 80}
    Results: [{Task: Object Detection, Dataset: COCO, Metrics: {box AP: 55.8}}]
