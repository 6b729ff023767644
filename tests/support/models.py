"""Small ONNX models, and onnxruntime itself as the oracle. Without them, a test file is skipped."""

import os

import numpy as np
import pytest

import teletensor as tt

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")

WEIGHTS = np.random.default_rng(0).standard_normal((3, 500)).astype(np.float32)


def parse(text, **initializers):
    """From ONNX's own syntax."""
    domains = '"": 18, "ai.onnx.ml": 3, "com.microsoft": 1, "own": 1'
    model = onnx.parser.parse_model(f"<ir_version: 9, opset_import: [{domains}]> {text}")
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in initializers.items()
    )
    return model


def dense():
    return parse("g (float[n, 3] x) => (float[n, 500] y) { y = MatMul(x, w) }", w=WEIGHTS)


def make_external(tensor, location, **place):
    """Gives the bytes that belong in that file."""
    data = onnx.numpy_helper.to_array(tensor).tobytes()
    for field in ("raw_data", "float_data", "int64_data"):
        tensor.ClearField(field)
    tensor.data_location = tensor.EXTERNAL
    for key, value in {"location": location, **place}.items():
        tensor.external_data.add(key=key, value=str(value))
    return data


def load(folder, model, name="net.onnx"):
    """`folder` is the server's root "models"."""
    (folder / name).write_bytes(model.SerializeToString())
    return tt.load_model(f"models/{name}")


def reference(model, outputs=None, /, **feeds):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
    return session.run(outputs, feeds)
