#!/usr/bin/env python3
"""Writes a folder of random bf16 weights at the sizes of Qwen3-1.7B, or of four layers of Qwen3-30B-A3B.

Matrices of one shape are equal, which makes converting them quick. Tokens and routers differ, so that routes are even.
"""

from __future__ import annotations

import argparse
import functools
import json
import struct
from pathlib import Path

import torch

SHARED = {"vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 6144, "head_dim": 128, "rope_theta": 1e6}
SIZES: dict[str, dict[str, int]] = {
    "qwen3": {"num_hidden_layers": 28, "num_attention_heads": 16, "num_key_value_heads": 8},
    "qwen3_moe": {
        "num_hidden_layers": 4,
        "num_attention_heads": 32,
        "num_key_value_heads": 4,
        "num_experts": 128,
        "num_experts_per_tok": 8,
        "moe_intermediate_size": 768,
    },
}


@functools.cache
def matrix(rows: int, cols: int, deviation: float = 0.005, seed: int = 0) -> torch.Tensor:
    distinct = torch.randn(min(rows, 8191), cols, generator=torch.Generator().manual_seed(seed + rows)) * deviation
    return distinct.bfloat16()[torch.arange(rows) % len(distinct)]


def tensors_of(family: str) -> dict[str, torch.Tensor]:
    sizes, width, size = SIZES[family], 2048, 128
    found = {"model.embed_tokens": matrix(151936, width, 1), "model.norm": torch.ones(width).bfloat16()}
    if family == "qwen3_moe":
        found["lm_head"] = found["model.embed_tokens"]
    for i in range(sizes["num_hidden_layers"]):
        own = {"input_layernorm": found["model.norm"], "post_attention_layernorm": found["model.norm"]}
        for name in "qk":
            own[f"self_attn.{name}_norm"] = torch.ones(size).bfloat16()
        for name in "qkv":
            heads = sizes["num_attention_heads" if name == "q" else "num_key_value_heads"]
            own[f"self_attn.{name}_proj"] = matrix(heads * size, width, seed=ord(name))
        own["self_attn.o_proj"] = matrix(width, sizes["num_attention_heads"] * size)
        inner = sizes.get("moe_intermediate_size", 6144)
        for mlp in [f"mlp.experts.{e}" for e in range(sizes.get("num_experts", 0))] or ["mlp"]:
            own[f"{mlp}.gate_proj"], own[f"{mlp}.up_proj"] = matrix(inner, width), matrix(inner, width, seed=1)
            own[f"{mlp}.down_proj"] = matrix(width, inner)
        if "num_experts" in sizes:
            own["mlp.gate"] = matrix(sizes["num_experts"], width, 0.02, i)
        found |= {f"model.layers.{i}.{name}": tensor for name, tensor in own.items()}
    return {f"{name}.weight": tensor for name, tensor in found.items()}


def save(tensors: dict[str, torch.Tensor], path: Path) -> None:
    """The safetensors package refuses tensors that share their memory."""
    header, end = {}, 0
    for name, tensor in tensors.items():
        header[name] = {"dtype": "BF16", "shape": list(tensor.shape), "data_offsets": [end, end + tensor.nbytes]}
        end += tensor.nbytes
    text = json.dumps(header).encode()
    text += b" " * (-(len(text) + 8) % 64)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for tensor in tensors.values():
            file.write(tensor.view(torch.uint8).numpy().data)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("family", choices=SIZES)
    parser.add_argument("folder", type=Path, help="must not exist yet")
    args = parser.parse_args()
    args.folder.mkdir(parents=True)
    settings = {"model_type": args.family, "tie_word_embeddings": args.family == "qwen3", "norm_topk_prob": True}
    (args.folder / "config.json").write_text(json.dumps(SHARED | SIZES[args.family] | settings, indent=2))
    save(tensors_of(args.family), args.folder / "model.safetensors")


if __name__ == "__main__":
    main()
