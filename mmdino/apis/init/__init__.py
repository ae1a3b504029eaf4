"""`mmdino init`: from a folder of labelled images to a config."""
