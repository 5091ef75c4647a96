"""Published families of models. Each is our one Transformer, under other names for its settings and its weights."""

from dataclasses import dataclass
from typing import Any

NEEDED = object()  # in place of a default


@dataclass(frozen=True)
class Family:
    architecture: str
    settings: dict[str, tuple[str, Any]]  # a field of Config -> its key in config.json, and that key's default
    always: dict[str, Any]  # the fields that it has no key for, where they differ from Config's defaults
    weights: dict[str, list[str]]  # see WEIGHTS


SETTINGS: dict[str, tuple[str, Any]] = {
    "vocabulary": ("vocab_size", NEEDED),
    "width": ("hidden_size", NEEDED),
    "layers": ("num_hidden_layers", NEEDED),
    "heads": ("num_attention_heads", NEEDED),
    "kv_heads": ("num_key_value_heads", None),
    "head_size": ("head_dim", None),
    "norm_eps": ("rms_norm_eps", 1e-6),
    "rope_theta": ("rope_theta", 10000.0),
    "max_length": ("max_position_embeddings", 2048),
    "tie_embeddings": ("tie_word_embeddings", False),
    "attention_bias": ("attention_bias", False),
    "start_token": ("bos_token_id", 1),
    "end_tokens": ("eos_token_id", 2),
}
QWEN = SETTINGS | {
    "max_length": ("max_position_embeddings", 32768),
    "start_token": ("bos_token_id", None),
    "end_tokens": ("eos_token_id", None),
}
DENSE = {"dense_hidden": ("intermediate_size", NEEDED)}
SPARSE = {
    "experts": ("num_local_experts", NEEDED),
    "k": ("num_experts_per_tok", 2),
    "hidden": ("intermediate_size", NEEDED),
}

# One of our layers -> the ways in which files store it, the first being the one that we write. `a + b` is two tensors,
# one below the other. {e} is a tensor for each expert. * is `weight` or `bias`. A block's are under model.layers.N.
WEIGHTS = {
    "embedding": ["model.embed_tokens.*"],
    "attention_norm": ["input_layernorm.*"],
    "attention.qkv": ["self_attn.q_proj.* + self_attn.k_proj.* + self_attn.v_proj.*"],
    "attention.q_norm": ["self_attn.q_norm.*"],
    "attention.k_norm": ["self_attn.k_norm.*"],
    "attention.out": ["self_attn.o_proj.*"],
    "mlp_norm": ["post_attention_layernorm.*"],
    "mlp.up": ["mlp.gate_proj.* + mlp.up_proj.*"],
    "mlp.down": ["mlp.down_proj.*"],
    "norm": ["model.norm.*"],
    "head": ["lm_head.*"],
}

FAMILIES = {
    "qwen3_moe": Family(
        "Qwen3MoeForCausalLM",
        QWEN | DENSE | {
            "experts": ("num_experts", NEEDED),
            "k": ("num_experts_per_tok", 8),
            "hidden": ("moe_intermediate_size", NEEDED),
            "renormalize": ("norm_topk_prob", False),
            "dense_layers": ("mlp_only_layers", ()),
        },
        {},
        WEIGHTS | {
            "mlp.router.scores": ["mlp.gate.*"],
            "mlp.experts.up": ["mlp.experts.{e}.gate_proj.* + mlp.experts.{e}.up_proj.*", "mlp.experts.gate_up_proj"],
            "mlp.experts.down": ["mlp.experts.{e}.down_proj.*", "mlp.experts.down_proj"],
        },
    ),
    "qwen3": Family("Qwen3ForCausalLM", QWEN | DENSE | {"head_size": ("head_dim", 128)}, {"experts": 0}, WEIGHTS),
    "llama": Family(
        "LlamaForCausalLM",
        SETTINGS | DENSE | {"mlp_bias": ("mlp_bias", False)},
        {"experts": 0, "qk_norm": False},
        WEIGHTS,
    ),
    "mixtral": Family(
        "MixtralForCausalLM",
        {field: key for field, key in SETTINGS.items() if field != "attention_bias"} | SPARSE | {
            "norm_eps": ("rms_norm_eps", 1e-5),
            "rope_theta": ("rope_theta", 1e6),
            "max_length": ("max_position_embeddings", 131072),
        },
        {"qk_norm": False},
        WEIGHTS | {
            "mlp.router.scores": ["block_sparse_moe.gate.*", "mlp.gate.*"],
            "mlp.experts.up": [
                "block_sparse_moe.experts.{e}.w1.* + block_sparse_moe.experts.{e}.w3.*", "mlp.experts.gate_up_proj"
            ],
            "mlp.experts.down": ["block_sparse_moe.experts.{e}.w2.*", "mlp.experts.down_proj"],
        },
    ),
    # Granite takes the softmax of the k best scores, which is the same as renormalising the k best probabilities.
    "granitemoe": Family(
        "GraniteMoeForCausalLM",
        SETTINGS | SPARSE | {
            "embedding_scale": ("embedding_multiplier", 1.0),
            "residual_scale": ("residual_multiplier", 1.0),
            "attention_scale": ("attention_multiplier", 1.0),
            "logit_divisor": ("logits_scaling", 1.0),
        },
        {"qk_norm": False},
        WEIGHTS | {
            "mlp.router.scores": ["block_sparse_moe.router.layer.*", "block_sparse_moe.router.*"],
            "mlp.experts.up": ["block_sparse_moe.input_linear.*", "block_sparse_moe.experts.gate_up_proj"],
            "mlp.experts.down": ["block_sparse_moe.output_linear.*", "block_sparse_moe.experts.down_proj"],
        },
    ),
}  # fmt: skip
