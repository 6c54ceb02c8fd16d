"""Finds why a package missed its gates: a faulty operator, or fp16's error."""
