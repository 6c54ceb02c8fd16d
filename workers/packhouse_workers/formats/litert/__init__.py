"""LiteRT: a .tflite with a signature for each method."""
