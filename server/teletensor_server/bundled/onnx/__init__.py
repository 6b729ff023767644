"""Models, which onnxruntime runs."""
