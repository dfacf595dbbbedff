"""What runs a model's arithmetic for a Predictor."""

import os

# ONNX Runtime reports to Microsoft by default, from a thread that hangs a forked child at exit.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
