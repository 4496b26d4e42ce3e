"""ONNX Runtime on a CPU. Both it and onnx are an extra."""

import functools
from typing import Any

from pacbayes_jax._base.extras import from_extra

_FATAL_ONLY = 4  # ONNX Runtime would log the errors that it also raises.

required = functools.partial(from_extra, "export", "An ONNX file")


def session(content: bytes) -> Any:
    onnxruntime = required("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # It crawls on a busy machine.
    return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
