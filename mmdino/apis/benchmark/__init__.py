"""Compare the accuracy, speed and size of any mmdet box detectors."""
