"""Shards that transformers saves, its experts, its DeepSeek-style quantizer, and its reading of FP4."""

from types import SimpleNamespace

import moe_models
import pytest
import torch
import transformers
from harness import relative_error, uneven
from safetensors.torch import save_file
from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize, _dequantize_fp8_weight
from transformers.integrations.mxfp4 import convert_moe_packed_tensors
from transformers.pytorch_utils import Conv1D


def test_a_sharded_model_loads(client, tmp_path):
    config = transformers.LlamaConfig(
        hidden_size=64, intermediate_size=96, num_hidden_layers=2, num_attention_heads=2, vocab_size=50, mlp_bias=True
    )
    config.time_step_limit = [0.0, float("inf")]
    model = transformers.LlamaForCausalLM(config).to(torch.bfloat16).requires_grad_(False)
    model.save_pretrained(tmp_path, max_shard_size="30KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 2

    x = uneven(3, 96)
    ours = client.layers(tmp_path, x)
    matrices = {name: m for name, m in model.named_modules() if isinstance(m, torch.nn.Linear | torch.nn.Embedding)}
    assert ours.metadata.keys() == matrices.keys()
    for name, module in matrices.items():
        ours.check_layer(name, x, module.weight, getattr(module, "bias", None))


def test_one_shard_gives_a_layer_with_its_bias_or_not_at_all(client, tmp_path):
    config = transformers.GPT2Config(n_embd=64, n_head=2, n_layer=1, n_positions=8, vocab_size=50)
    model = transformers.GPT2Model(config).requires_grad_(False)
    for seed, parameter in enumerate(model.parameters()):
        parameter.copy_(uneven(1, parameter.numel(), seed).view_as(parameter))
    model.save_pretrained(tmp_path, max_shard_size="60KB")

    x = uneven(3, 256)
    conv1d = {name: module for name, module in model.named_modules() if isinstance(module, Conv1D)}
    whole = client.layers(tmp_path, x)
    for name, module in conv1d.items():
        whole.check_layer(name, x, module.weight.T, module.bias)
    refused = set()
    for shard in tmp_path.glob("*.safetensors"):
        ours = client.layers(shard, x)
        for name in conv1d.keys() & ours.metadata.keys():
            if "open the index" in ours.metadata[name]:
                refused.add(name)
            else:
                ours.check_layer(name, x, conv1d[name].weight.T, conv1d[name].bias)
    assert 0 < len(refused) < len(conv1d)


@pytest.mark.parametrize("scale_fmt", ["float", "ue8m0"])
def test_block_fp8(client, tmp_path, scale_fmt):
    quantization = transformers.FineGrainedFP8Config(scale_fmt=scale_fmt)
    tensors = Fp8Quantize(SimpleNamespace(quantization_config=quantization)).convert({"l.weight": uneven(256, 384)})
    save_file(tensors, tmp_path / "model.safetensors")
    transformers.LlamaConfig(quantization_config=quantization).save_pretrained(tmp_path)

    x = uneven(5, 384, 1)
    ours = client.layers(tmp_path, x)
    assert ours.metadata["l"] == "e4m3 128x128"
    theirs = _dequantize_fp8_weight(tensors["l.weight"], tensors["l.weight_scale_inv"], [128, 128], torch.float32)
    assert relative_error(theirs, uneven(256, 384)) < 0.05
    ours.check_layer("l", x, theirs)


def test_gpt_oss_blocks_mean_the_same(client):
    generator = torch.Generator().manual_seed(0)
    blocks = torch.randint(0, 256, (3, 20, 5, 16), dtype=torch.uint8, generator=generator)
    scales = torch.randint(120, 130, (3, 20, 5), dtype=torch.uint8, generator=generator)
    bias, x = uneven(3, 20).bfloat16(), uneven(4, 160, 1)
    ours = client.layers_of({"down_proj_blocks": blocks, "down_proj_scales": scales, "down_proj_bias": bias}, x)
    theirs = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
    for expert in range(3):
        ours.check_layer(f"down_proj.{expert}", x, theirs[expert].T, bias[expert])


def test_deepseek_v4s_fp4_means_the_same(client, tmp_path):
    generator = torch.Generator().manual_seed(0)
    codes = torch.randint(-128, 128, (24, 48), dtype=torch.int8, generator=generator)
    scale = torch.randint(120, 130, (24, 3), dtype=torch.uint8, generator=generator).view(torch.float8_e8m0fnu)
    save_file({"l.weight": codes, "l.scale": scale}, tmp_path / "model.safetensors")
    quantization = transformers.FineGrainedFP8Config(scale_fmt="ue8m0")
    transformers.LlamaConfig(quantization_config=quantization).save_pretrained(tmp_path)
    x = uneven(4, 96, 1)
    client.layers(tmp_path, x).check_layer("l", x, Fp8Dequantize(None)._dequantize_one(codes, scale, torch.float32))


@pytest.mark.parametrize("model_type", moe_models.model_types())
def test_experts_as_published_and_as_held_in_memory(client, tmp_path, model_type):
    model = moe_models.tiny_model(model_type)
    modules = moe_models.expert_modules(model)
    # ERNIE-4.5-VL was published with the experts of two modules in one list.
    for original in (model_type != "ernie4_5_vl_moe", False):
        model.save_pretrained(tmp_path, save_original_format=original)
        prefixes = moe_models.expert_prefixes(tmp_path)
        assert len(prefixes) == len(modules) > 0
        ours = client.experts(tmp_path, *prefixes)
        for prefix, module in zip(prefixes, modules, strict=True):
            moe_models.check_experts(ours, prefix, module)

    # With no shape to tell, the model's type does. Qwen3-VL-MoE was published input first.
    square, x = uneven(2 * 8, 8).reshape(2, 8, 8), uneven(1, 8)
    save_file({"experts.down_proj": square}, tmp_path / "model.safetensors")
    input_first = moe_models.is_input_first(modules[0]) or model_type.startswith("qwen3_vl_moe")
    client.layers(tmp_path, x).check_layer("experts.down_proj.1", x, square[1].T if input_first else square[1])


@pytest.mark.parametrize("input_first", [False, True])
def test_block_fp8_stacks(client, tmp_path, input_first):
    quantization = transformers.FineGrainedFP8Config()
    shapes = {"experts.gate_up_proj": (256, 384), "experts.down_proj": (384, 128)}
    stacks = {name: uneven(2 * n, k).reshape(2, n, k) for name, (n, k) in shapes.items()}
    stored = {name: stack.mT.contiguous() if input_first else stack for name, stack in stacks.items()}
    tensors = Fp8Quantize(SimpleNamespace(quantization_config=quantization)).convert(stored)
    save_file(tensors, tmp_path / "model.safetensors")
    transformers.Qwen3VLMoeConfig(quantization_config=quantization).save_pretrained(tmp_path)
    x = uneven(5, 384, 1)
    ours = client.layers(tmp_path, x)
    for name in shapes:
        theirs = _dequantize_fp8_weight(tensors[name], tensors[name + "_scale_inv"], [128, 128], torch.float32)[1]
        ours.check_layer(name + ".1", x, theirs.T if input_first else theirs)
