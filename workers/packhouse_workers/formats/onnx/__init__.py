"""ONNX Runtime: a model in its `.ort` format, which both its full and its minimal builds load."""

import os

# Its library reads this as it loads.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
