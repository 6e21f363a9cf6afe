"""From pixels to a result: the ONNX graph, the backends that run it, and the inspector."""

import os
import sys

# Both runtimes report to their makers by default, starting at import. Every Flawline import of either
# comes after these lines. OpenVINO's own opt-out is a file in the user's home folder, so it is instead
# denied its telemetry package, and then uses the stub that it ships for that case.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
