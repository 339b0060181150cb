"""Train an ONNX model in torch, and write the weights back into the same graph."""
