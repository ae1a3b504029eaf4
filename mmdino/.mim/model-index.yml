Import:
  - configs/detr/metafile.yml
  - configs/dab_detr/metafile.yml
  - configs/dn_detr/metafile.yml
  - configs/dino/metafile.yml
  - configs/deformable_detr/metafile.yml
  - configs/conditional_detr/metafile.yml
  - configs/rtdetr/metafile.yml
  - configs/dfine/metafile.yml
  - configs/deim/metafile.yml
