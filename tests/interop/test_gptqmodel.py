"""Layers that GPTQModel packs, models that it saves, and folders that it loads. All of it runs on the CPU."""

import json

import pytest
import tokenizers
import torch
import transformers
from harness import ROUNDED_OPERANDS, relative_error, uneven
from safetensors.torch import load_file, save_file

pytest.importorskip("gptqmodel")

from gptqmodel import BACKEND, GPTQModel, QuantizeConfig
from gptqmodel.nn_modules.qlinear.fp8 import TorchFP8Linear
from gptqmodel.nn_modules.qlinear.torch import TorchLinear
from gptqmodel.nn_modules.qlinear.torch_awq import AwqTorchLinear
from gptqmodel.quantization import FORMAT, METHOD
from gptqmodel.quantization.config import FP8Config
from gptqmodel.utils.model import convert_gptq_v1_to_v2_format_module, convert_gptq_v2_to_v1_format_module

N, K = 64, 160
WIDTHS = [(name, bits) for name in ("gptq", "gptq_v2") for bits in (2, 3, 4, 8)]
WIDTHS += [("gptq_p", bits) for bits in range(2, 9)]
F16_ROUNDING = 2**-11  # GPTQModel dequantizes to f16


@pytest.fixture(autouse=True)
def eager(monkeypatch, tmp_path_factory):
    """Compiling would take minutes, and GPTQModel writes logs into the working directory."""
    monkeypatch.setenv("GPTQMODEL_CPU_WORKERS", "2")  # on two cores, its default is too few for its own loader
    monkeypatch.chdir(tmp_path_factory.mktemp("logs"))
    with torch.compiler.set_stance("force_eager"), torch.no_grad():
        yield


def their_layer(name: str, bits: int, group_size: int) -> TorchLinear:
    return TorchLinear(bits, group_size, False, True, K, N, bias=True, format=FORMAT(name))


def on_a_grid(bits: int, groups: int, g_idx: torch.Tensor) -> tuple[torch.nn.Linear, torch.Tensor, torch.Tensor]:
    """A layer, and the scales and zero points that hold it. Zero points of 0, which v1 cannot store plainly, occur."""
    torch.manual_seed(bits)
    scales = (uneven(N, groups).abs() + 0.01).half().float() / 2**bits
    zeros = torch.randint(0, 2**bits, (N, groups)).float()
    zeros[::7] = 0
    linear = torch.nn.Linear(K, N)
    linear.weight.copy_(scales[:, g_idx] * (torch.randint(0, 2**bits, (N, K)) - zeros[:, g_idx]))
    return linear, scales, zeros


def check_same_results(ours, prefix: str, x: torch.Tensor, layer: TorchLinear) -> None:
    assert torch.equal(ours.tensors[prefix + ".weight"].half(), layer.dequantize_weight().T)
    assert relative_error(ours.tensors[prefix + ".y"], layer(x[:, : layer.in_features].half())) < ROUNDED_OPERANDS


@pytest.mark.parametrize(("group_size", "act_order"), [(32, False), (64, True), (-1, False)])
@pytest.mark.parametrize(("name", "bits"), WIDTHS)
def test_their_layers_give_their_results(client, tmp_path, name, bits, group_size, act_order):
    order = torch.randperm(K, generator=torch.Generator().manual_seed(0)) if act_order else torch.arange(K)
    g_idx = (order // (group_size if group_size > 0 else K)).int()
    linear, scales, zeros = on_a_grid(bits, int(g_idx.max()) + 1, g_idx)
    config = QuantizeConfig(bits=bits, group_size=group_size, sym=False, desc_act=act_order, format=FORMAT(name))
    layer = their_layer(name, bits, group_size)
    layer.pack_original(linear, scales, zeros, g_idx)
    if name == "gptq":
        convert_gptq_v2_to_v1_format_module(layer, config)
    save_file({"l." + key: tensor for key, tensor in layer.state_dict().items()}, tmp_path / "model.safetensors")
    config.save_pretrained(tmp_path)
    if name == "gptq":
        convert_gptq_v1_to_v2_format_module(layer, bits, torch.int32)
    layer.post_init()

    x = uneven(5, K, 1)
    ours = client.layers(tmp_path, x)
    assert relative_error(ours.tensors["l.weight"], linear.weight) < F16_ROUNDING
    check_same_results(ours, "l", x, layer.eval())


@pytest.mark.parametrize("grid", ["sym", "asym"])
@pytest.mark.parametrize(("name", "bits"), WIDTHS)
def test_our_layers_give_our_results(client, tmp_path, name, bits, grid):
    save_file({"l.weight": uneven(N, K), "l.bias": uneven(1, N, 2)[0].half()}, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text("{}")
    client.gptq(tmp_path, tmp_path / "ours", {"l": f"{name} {bits} 64 {grid}"})

    config = QuantizeConfig.from_pretrained(tmp_path / "ours")
    assert (config.bits, config.group_size, config.sym) == (bits, 64, grid == "sym")
    assert config.format == ("gptq_v2" if (name, grid) == ("gptq", "asym") else name)
    layer = their_layer(config.format, bits, 64)
    layer.load_state_dict({key[2:]: value for key, value in load_file(tmp_path / "ours/model.safetensors").items()})
    if config.format == FORMAT.GPTQ:
        convert_gptq_v1_to_v2_format_module(layer, bits, torch.int32)
    layer.post_init()

    x = uneven(5, K, 1)
    assert relative_error(layer.dequantize_weight().T, uneven(N, K)) < 3 / 2**bits
    check_same_results(client.layers(tmp_path / "ours", x), "l", x, layer.eval())


def test_their_awq_layer_gives_their_results(client, tmp_path):
    linear, scales, zeros = on_a_grid(4, K // 32, torch.arange(K) // 32)
    layer = AwqTorchLinear(4, 32, False, False, K, N, bias=True, register_buffers=True)
    layer.pack(linear, scales, zeros)
    save_file({"l." + key: tensor for key, tensor in layer.state_dict().items()}, tmp_path / "model.safetensors")
    QuantizeConfig(bits=4, group_size=32, sym=False, method=METHOD.AWQ, format=FORMAT.GEMM).save_pretrained(tmp_path)
    layer.post_init()

    x = uneven(5, K, 1)
    ours = client.layers(tmp_path, x)
    assert relative_error(ours.tensors["l.weight"], linear.weight) < F16_ROUNDING
    assert relative_error(ours.tensors["l.y"], layer.eval()(x.half())) < ROUNDED_OPERANDS


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2"])
@pytest.mark.parametrize(("method", "block"), [("tensor", None), ("row", None), ("block", [128, 128])])
def test_their_fp8_layer_gives_their_weights(client, tmp_path, name, method, block):
    linear = torch.nn.Linear(384, 256)
    linear.weight.copy_(uneven(256, 384))
    config = FP8Config(format=name, weight_scale_method=method, weight_block_size=block)
    layer = TorchFP8Linear(8, -1, True, False, 384, 256, bias=True, **config.quant_linear_init_kwargs())
    layer.pack_original(linear, None, None)
    save_file({"l." + key: tensor for key, tensor in layer.state_dict().items()}, tmp_path / "model.safetensors")
    x = uneven(5, 384, 1)
    assert "weight_scale_semantics" in client.layers(tmp_path, x).metadata["l"]

    config.save_pretrained(tmp_path)
    theirs = layer.dequantize_weight(dtype=torch.float32).T
    assert relative_error(theirs, linear.weight) < 0.1
    client.layers(tmp_path, x).check_layer("l", x, theirs, layer.bias, rtol=2**-22)  # scant multiplies by 1 / scale


def save_tokenizer(folder) -> None:
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{i}": i for i in range(64)}, unk_token="w0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="w0", eos_token="w2").save_pretrained(folder)


def tiny_llama(folder, inner: int = K) -> transformers.LlamaForCausalLM:
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        hidden_size=64,
        intermediate_size=inner,
        num_hidden_layers=2,
        num_attention_heads=2,
        vocab_size=64,
        mlp_bias=True,
    )
    model = transformers.LlamaForCausalLM(config).half().eval()
    for name, parameter in model.named_parameters():
        if name.endswith(".bias"):
            parameter.normal_(std=0.02)
    model.save_pretrained(folder)
    save_tokenizer(folder)
    return model


def check_loads_with_our_results(client, folder, dense: transformers.LlamaForCausalLM) -> set[str]:
    """Gives the names of the layers that GPTQModel takes for quantized."""
    x = uneven(3, K, 1)
    ours = client.layers(folder, x)
    loaded = GPTQModel.load(str(folder), backend=BACKEND.GPTQ_TORCH, device="cpu", dtype=torch.float16).model
    quantized = {name: module for name, module in loaded.named_modules() if isinstance(module, TorchLinear)}
    for name, module in quantized.items():
        check_same_results(ours, name, x, module)
    for name in ours.metadata:
        dense.get_submodule(name).weight.copy_(ours.tensors[name + ".weight"])
    tokens = torch.arange(16)[None]
    assert relative_error(loaded(tokens).logits, dense(tokens).logits) < ROUNDED_OPERANDS
    return set(quantized)


@pytest.mark.parametrize(
    ("usual", "down_proj"),
    [
        ("gptq 4 32 sym", "gptq 4 32 sym"),
        ("gptq 4 32 asym", "gptq 3 -1 asym"),
        ("gptq_v2 2 64 asym", "gptq_v2 8 128 sym"),
        ("gptq_p 3 32 sym", "gptq_p 3 64 asym"),
        ("gptq 4 32 sym", "gptq_p 6 16 asym"),
    ],
)
def test_our_folder_loads(client, tmp_path, usual, down_proj):
    dense = tiny_llama(tmp_path)
    names = [name for name, _ in dense.named_modules() if name.endswith("_proj")]
    plan = {name: down_proj if "down" in name else usual for name in names}
    if usual != down_proj:
        del plan["model.layers.1.self_attn.o_proj"]
    client.gptq(tmp_path, tmp_path / "ours", plan)
    save_tokenizer(tmp_path / "ours")
    assert check_loads_with_our_results(client, tmp_path / "ours", dense) == set(plan)


@pytest.mark.parametrize(
    "recipe", ["gptq 4 32 sym", "gptq_v2 2 -1 asym", "gptq 8 48 asym", "gptq 3 64 sym", "gptq_p 5 96 asym"]
)
def test_our_folder_of_padded_layers_and_odd_groups_loads(client, tmp_path, recipe):
    dense = tiny_llama(tmp_path, inner=139)
    plan = {name: recipe for name, _ in dense.named_modules() if name.endswith("_proj")}
    client.gptq(tmp_path, tmp_path / "ours", plan)
    save_tokenizer(tmp_path / "ours")
    assert check_loads_with_our_results(client, tmp_path / "ours", dense) == set(plan)


@pytest.mark.parametrize("other_bits", [8, 5])
def test_a_model_that_they_calibrate_loads_and_goes_back(client, tmp_path, other_bits):
    dense = tiny_llama(tmp_path)
    dynamic = {r"+:.*\.1\..*up": {"bits": 3}, r".*(down|up)": {"bits": other_bits}, r"-:.*\.0\..*o_proj": {}}
    config = QuantizeConfig(bits=4, group_size=32, sym=False, desc_act=True, dynamic=dynamic, device="cpu")
    config.pack_impl = "original"  # the default first compiles an extension
    model = GPTQModel.load(str(tmp_path), config, dtype=torch.float16)
    samples = [{"input_ids": ids, "attention_mask": torch.ones_like(ids)} for ids in torch.randint(3, 64, (8, 1, 64))]
    model.quantize(samples, backend=BACKEND.GPTQ_TORCH)
    model.save(str(tmp_path / "theirs"), max_shard_size="30KB")
    saved = json.loads((tmp_path / "theirs/quantize_config.json").read_text())
    assert saved["format"] == ("gptq_p" if other_bits == 5 else "gptq")
    assert len(list(tmp_path.glob("theirs/*.safetensors"))) > 1
    assert len(check_loads_with_our_results(client, tmp_path / "theirs", dense)) == 13

    client.gptq(tmp_path / "theirs", tmp_path / "ours", {})
    save_tokenizer(tmp_path / "ours")
    assert len(check_loads_with_our_results(client, tmp_path / "ours", dense)) == 13
    theirs, ours = (client.layers(tmp_path / each, uneven(1, K)).tensors for each in ("theirs", "ours"))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
