"""ONNX and TFLite models of how a policy acts, which run without TensorFlow."""
