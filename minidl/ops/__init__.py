"""Differentiable operations on Tensors. Each checks its arguments, and has its forward and backward side by side.

A fused op, one kernel that does the work of several, also states its `composed` form: the same thing, written in
simpler ops. Read that first.
"""

from minidl.ops.activations import gelu, prelu, relu, shrink, sigmoid, silu, thresholded_relu
from minidl.ops.attending import attention
from minidl.ops.indexing import embedding, gather
from minidl.ops.logic import where
from minidl.ops.norms import layer_norm, rms_norm, rms_norm_gated
from minidl.ops.probabilities import cross_entropy, hardmax, log_softmax, softmax
from minidl.ops.routing import top_k
from minidl.ops.shapes import concat, stack

__all__ = [
    "attention", "concat", "cross_entropy", "embedding", "gather", "gelu", "hardmax", "layer_norm", "log_softmax",
    "prelu", "relu", "rms_norm", "rms_norm_gated", "shrink", "sigmoid", "silu", "softmax", "stack",
    "thresholded_relu", "top_k", "where",
]  # fmt: skip
