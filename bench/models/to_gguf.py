#!/usr/bin/env python3
"""Writes a Llama, Qwen3 or Qwen3-MoE folder as a quantized GGUF with no tokenizer, for bench/peers/llama_model.cpp.

As in llama.cpp's own mixes, the output layer of a 4-bit model has 6 bits, or 8 if its width is no multiple of 256.
"""

from __future__ import annotations

import argparse
import ctypes
import json
import zlib
from pathlib import Path

import gguf
import torch
from safetensors.torch import load_file

BLOCK_NAMES = {
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.o_proj": "attn_output",
    "mlp.gate": "ffn_gate_inp",
    **{f"self_attn.{name}_proj": f"attn_{name}" for name in "qkv"},
    **{f"self_attn.{name}_norm": f"attn_{name}_norm" for name in "qk"},
    **{f"mlp.{name}_proj": f"ffn_{name}" for name in ("gate", "up", "down")},
}


class Converter:
    def __init__(self, library: Path, writer: gguf.GGUFWriter) -> None:
        self.quantize = ctypes.CDLL(str(library)).ggml_quantize_chunk
        self.quantize.argtypes = [ctypes.c_int, *[ctypes.c_void_p] * 2, *[ctypes.c_int64] * 3, ctypes.c_void_p]
        self.writer = writer
        self.known: dict[tuple[str, torch.Size, int], torch.Tensor] = {}

    def codes(self, weight: torch.Tensor, kind: str) -> torch.Tensor:
        key = kind, weight.shape, zlib.crc32(weight.contiguous().view(torch.uint8).numpy())
        if key not in self.known:
            number = gguf.GGMLQuantizationType[kind]
            block, size = gguf.GGML_QUANT_SIZES[number]
            values = weight.float().contiguous()
            self.known[key] = torch.empty(len(values), values.shape[1] // block * size, dtype=torch.uint8)
            self.quantize(number, values.data_ptr(), self.known[key].data_ptr(), 0, *values.shape, None)
        return self.known[key]

    def add(self, name: str, weights: list[torch.Tensor], kind: str) -> None:
        """Several weights make a stack."""
        if weights[0].dim() == 1 or name.endswith("gate_inp"):
            self.writer.add_tensor(f"{name}.weight", weights[0].float().numpy())
            return
        stack = torch.stack([self.codes(each, kind) for each in weights]).squeeze(0)
        self.writer.add_tensor(f"{name}.weight", stack.numpy(), raw_dtype=gguf.GGMLQuantizationType[kind])


def describe(writer: gguf.GGUFWriter, config: dict[str, int]) -> None:
    size = config.get("head_dim", config["hidden_size"] // config["num_attention_heads"])
    writer.add_tokenizer_model("no_vocab")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(8192)
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(size)
    writer.add_value_length(size)
    writer.add_rope_dimension_count(size)
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config.get("rms_norm_eps", 1e-6))
    if "num_experts" in config:
        writer.add_expert_count(config["num_experts"])
        writer.add_expert_used_count(config["num_experts_per_tok"])
        writer.add_expert_feed_forward_length(config["moe_intermediate_size"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("type", choices=["Q4_0", "Q4_K", "Q8_0"])
    parser.add_argument("gguf", type=Path, help="the file to write")
    parser.add_argument("--ggml", type=Path, required=True, help="llama.cpp's libggml-base")
    args = parser.parse_args()
    config = json.loads((args.folder / "config.json").read_text())
    tensors = {
        name.removesuffix(".weight"): each for name, each in load_file(args.folder / "model.safetensors").items()
    }
    writer = gguf.GGUFWriter(args.gguf, config["model_type"].replace("_", ""))
    describe(writer, config)
    converter = Converter(args.ggml, writer)
    head = "Q6_K" if args.type != "Q8_0" and config["hidden_size"] % 256 == 0 else "Q8_0"
    for ours, theirs in {"model.embed_tokens": "token_embd", "model.norm": "output_norm", "lm_head": "output"}.items():
        if ours in tensors:
            converter.add(theirs, [tensors[ours]], head)
    for i in range(config["num_hidden_layers"]):
        for ours, theirs in BLOCK_NAMES.items():
            if (weight := tensors.get(f"model.layers.{i}.{ours}")) is None:
                continue
            if config["model_type"] == "llama" and theirs in ("attn_q", "attn_k"):
                # llama.cpp turns neighbouring channels, where transformers pairs a head's halves.
                heads = config["num_attention_heads" if theirs == "attn_q" else "num_key_value_heads"]
                weight = weight.view(heads, 2, -1, weight.shape[1]).transpose(1, 2).flatten(0, 2)
            converter.add(f"blk.{i}.{theirs}", [weight], args.type)
        for name in ("gate", "up", "down") if "num_experts" in config else ():
            experts = [tensors[f"model.layers.{i}.mlp.experts.{e}.{name}_proj"] for e in range(config["num_experts"])]
            converter.add(f"blk.{i}.ffn_{name}_exps", experts, args.type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main()
