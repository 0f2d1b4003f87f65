"""A small Llama that NVIDIA's ModelOpt quantizes and exports."""

import copy
import json

import moe_models
import pytest
import torch
import transformers
from harness import relative_error, uneven
from safetensors.torch import load_file

# ModelOpt 0.49 imports only with this decorator, which PyTorch 2.16 lacks. It does not change results.
if not hasattr(torch.jit, "script"):
    torch.jit.script = lambda function: function

mtq = pytest.importorskip("modelopt.torch.quantization")
qtensor = pytest.importorskip("modelopt.torch.quantization.qtensor")
export = pytest.importorskip("modelopt.torch.export.unified_export_hf")

PREFIX = "model.layers.0.mlp.down_proj"
N, K = 256, 384
X = uneven(3, K, 1)


def export_model(folder, recipe, key_heads=2):
    config = transformers.LlamaConfig(
        hidden_size=N,
        intermediate_size=K,
        num_hidden_layers=1,
        num_attention_heads=4,
        num_key_value_heads=key_heads,
        vocab_size=64,
    )
    config.architectures = ["LlamaForCausalLM"]
    torch.manual_seed(0)
    model = transformers.LlamaForCausalLM(config).requires_grad_(False)
    model.get_submodule(PREFIX).weight.copy_(uneven(N, K))
    mtq.quantize(model, copy.deepcopy(getattr(mtq, recipe)), lambda m: m(torch.arange(32)[None]))
    export.export_hf_checkpoint(model, export_dir=folder)


def dequantized(folder, kind, blocks):
    tensors = load_file(folder / "model.safetensors")
    codes = getattr(qtensor, kind)(torch.Size([N, K]), torch.float32, tensors[PREFIX + ".weight"])
    scale = tensors[PREFIX + ".weight_scale"]
    if kind in ("FP8QTensor", "INT8QTensor"):
        scale = scale.squeeze() if blocks else scale.reshape(-1, 1)
    elif kind == "MXFP4QTensor":
        scale = scale.reshape(-1, 1)
    second = tensors.get(PREFIX + ".weight_scale_2")
    return codes.dequantize(torch.float32, scale=scale, double_scale=second, block_sizes=blocks).reshape(N, K)


RECIPES = {
    "FP8_DEFAULT_CFG": ("e4m3 tensor", "FP8QTensor", None),
    "FP8_PER_CHANNEL_PER_TOKEN_CFG": ("e4m3 row", "FP8QTensor", None),
    "FP8_2D_BLOCKWISE_WEIGHT_ONLY_CFG": ("e4m3 128x128", "FP8QTensor", {-1: 128, -2: 128}),
    "MXFP8_DEFAULT_CFG": ("e4m3 1x32", "MXFP8QTensor", {-1: 32}),
    "MXFP4_DEFAULT_CFG": ("e2m1 1x32", "MXFP4QTensor", {-1: 32}),
    "W4A8_MXFP4_FP8_CFG": ("e2m1 1x32", "MXFP4QTensor", {-1: 32}),
    "NVFP4_DEFAULT_CFG": ("e2m1 1x16", "NVFP4QTensor", {-1: 16}),
    "W4A16_NVFP4_CFG": ("e2m1 1x16", "NVFP4QTensor", {-1: 16}),
}


@pytest.mark.parametrize("recipe", RECIPES)
def test_weights_match_its_dequantizer_under_either_config(client, tmp_path, recipe):
    layout, kind, blocks = RECIPES[recipe]
    export_model(tmp_path, recipe)
    theirs = dequantized(tmp_path, kind, blocks)
    assert relative_error(theirs, uneven(N, K)) < 0.15
    for config in ["config.json", "hf_quant_config.json"]:
        ours = client.layers(tmp_path, X)
        assert ours.metadata[PREFIX] == layout
        assert ours.metadata["lm_head"] == "f32 none"
        ours.check_layer(PREFIX, X, theirs)
        (tmp_path / config).unlink()


def test_gpt2s_weights_are_exported_as_linear_layers(client, tmp_path):
    config = transformers.GPT2Config(n_embd=64, n_head=2, n_layer=1, vocab_size=64, architectures=["GPT2LMHeadModel"])
    torch.manual_seed(0)
    model = transformers.GPT2LMHeadModel(config).requires_grad_(False).eval()
    prefix = "transformer.h.0.attn.c_proj"
    weight = model.get_submodule(prefix).weight.T.clone()
    mtq.quantize(model, copy.deepcopy(mtq.FP8_DEFAULT_CFG), lambda m: m(torch.arange(32)[None]))
    export.export_hf_checkpoint(model, export_dir=tmp_path)
    assert relative_error(client.layers(tmp_path, X).tensors[prefix + ".weight"], weight) < 0.05


def test_int8_weights_load_unless_they_need_smoothing(client, tmp_path):
    export_model(tmp_path, "INT8_WEIGHT_ONLY_CFG")
    theirs = dequantized(tmp_path, "INT8QTensor", None)
    assert relative_error(theirs, uneven(N, K)) < 0.02
    client.layers(tmp_path, X).check_layer(PREFIX, X, theirs)
    export_model(tmp_path, "INT8_SMOOTHQUANT_CFG")
    assert "pre_quant_scale" in client.layers(tmp_path, X).metadata[PREFIX]


@pytest.mark.parametrize("padding", [None, "row_col"])
@pytest.mark.parametrize("key_heads", [1, 2], ids=["one_small_layer", "whole_tiles"])
@pytest.mark.parametrize("swizzle", ["none", "32_4_4"])
def test_its_single_file_export_loads_if_a_shape_shows_the_swizzle(client, tmp_path, swizzle, key_heads, padding):
    export_model(tmp_path, "NVFP4_DEFAULT_CFG", key_heads)
    theirs = dequantized(tmp_path, "NVFP4QTensor", {-1: 16})
    # The public call takes this step only for diffusion models.
    export._postprocess_safetensors(
        tmp_path,
        hf_quant_config=json.loads((tmp_path / "config.json").read_text())["quantization_config"],
        enable_layerwise_quant_metadata=True,
        enable_swizzle_layout=swizzle != "none",
        padding_strategy=padding,
    )
    for config in tmp_path.glob("*.json"):
        config.unlink()
    if key_heads == 1:
        client.layers(tmp_path, X).check_layer(PREFIX, X, theirs)
    else:
        assert "LayerOptions::swizzle" in client.layers(tmp_path, X).metadata[PREFIX]
    client.layers(tmp_path, X, swizzle=swizzle).check_layer(PREFIX, X, theirs)


@pytest.mark.parametrize("recipe", ["FP8_DEFAULT_CFG", "NVFP4_DEFAULT_CFG"])
@pytest.mark.parametrize("model_type", ["llama4_text", "gpt_oss", "qwen3_moe"])
def test_its_experts(client, tmp_path, model_type, recipe):
    model = moe_models.tiny_model(model_type, transformers.AutoModelForCausalLM)
    model.config.architectures = [type(model).__name__]
    dense = copy.deepcopy(moe_models.expert_modules(model)[0])
    mtq.quantize(model, copy.deepcopy(getattr(mtq, recipe)), lambda m: m(torch.arange(64)[None]))
    export.export_hf_checkpoint(model, export_dir=tmp_path)
    prefix = moe_models.expert_prefixes(tmp_path)[0]
    moe_models.check_experts(client.experts(tmp_path, prefix), prefix, dense, 0.04 if "FP8" in recipe else 0.12)


def test_mixed_precision(client, tmp_path, monkeypatch):
    recipe = copy.deepcopy(mtq.NVFP4_DEFAULT_CFG)
    fp8 = {"num_bits": (4, 3), "axis": None}
    recipe["quant_cfg"] += [{"quantizer_name": f"*o_proj.{part}_quantizer", "cfg": fp8} for part in ("weight", "input")]
    monkeypatch.setattr(mtq, "MIXED_CFG", recipe, raising=False)
    export_model(tmp_path, "MIXED_CFG")
    assert "MIXED_PRECISION" in (tmp_path / "config.json").read_text()
    ours = client.layers(tmp_path, X)
    ours.check_layer(PREFIX, X, dequantized(tmp_path, "NVFP4QTensor", {-1: 16}))
    assert ours.metadata["model.layers.0.self_attn.o_proj"] == "e4m3 tensor"
