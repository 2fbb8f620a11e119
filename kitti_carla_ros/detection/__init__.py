"""A bird's-eye 3D detector after SFA3D. Inference needs ONNX Runtime, training PyTorch."""
