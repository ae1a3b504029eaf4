"""Encoders, decoders, attention and position codes: tensors in, tensors out.

Parameters have mmdet's names and order, so that state dicts and optimiser states load both ways.
"""
