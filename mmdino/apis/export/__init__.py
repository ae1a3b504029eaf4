"""A trained detector as one ONNX file."""
