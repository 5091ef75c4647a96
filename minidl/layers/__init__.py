"""Layers: ops, together with the parameters that they learn."""

from minidl.layers.attention import Attention
from minidl.layers.basic import GELU, Dense, Dropout, Embedding, PReLU, ReLU, Residual, Sequential, SiLU, Softmax
from minidl.layers.layer import Layer, Parameter
from minidl.layers.moe import Expert, MoE
from minidl.layers.norms import GatedRMSNorm, LayerNorm, RMSNorm
from minidl.layers.router import Router, router_losses

__all__ = [
    "GELU", "Attention", "Dense", "Dropout", "Embedding", "Expert", "GatedRMSNorm", "Layer", "LayerNorm", "MoE",
    "PReLU", "Parameter", "RMSNorm", "ReLU", "Residual", "Router", "Sequential", "SiLU", "Softmax", "router_losses",
]  # fmt: skip
