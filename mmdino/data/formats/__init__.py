"""Labels that come as one file to an image: YOLO's, Pascal VOC's and LabelMe's."""
