"""ONNX Runtime on a CPU. Both it and onnx are an extra."""

import importlib
from typing import Any

from pacbayes_jax._base.errors import InputError

_FATAL_ONLY = 4  # ONNX Runtime would log the errors that it also raises.


def required(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"An ONNX file needs an extra ({error}). In the clone, run: pip install '.[export]'"
        ) from error


def session(content: bytes) -> Any:
    onnxruntime = required("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # It crawls on a busy machine.
    return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
