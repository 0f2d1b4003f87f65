"""Models that compressed-tensors' own compressor packs, with the config.json that it writes."""

import json
import os
import subprocess
import sys
from collections import OrderedDict

import integer_models
import pytest
import torch
from compressed_tensors.compressors import ModelCompressor
from compressed_tensors.compressors.pack_quantized.helpers import pack_to_int32, unpack_from_int32
from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config, preset_name_to_scheme
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from compressed_tensors.transform import TransformArgs, TransformConfig, TransformScheme, apply_transform_config
from harness import OTHER_QUANTIZER, relative_error, uneven
from safetensors.torch import save_file

N, K = 200, 384
BF16_STEP = 2**-7  # the decompressor works in bf16


def extremes(matrix, args):
    """The least and greatest value under each scale, as an observer would find them."""
    if args.strategy == "tensor":
        return matrix.min().reshape(1), matrix.max().reshape(1)
    height, width = args.block_structure or (1, args.group_size or matrix.shape[1])
    padded = torch.nn.functional.pad(matrix, (0, 0, 0, -matrix.shape[0] % height))
    blocks = padded.reshape(padded.shape[0] // height, height, -1, width)
    return blocks.amin((1, 3)), blocks.amax((1, 3))


def calibrate(linear, x):
    scheme = linear.quantization_scheme
    for name, matrix, args in [("weight", linear.weight, scheme.weights), ("input", x, scheme.input_activations)]:
        global_scale = getattr(linear, f"{name}_global_scale", None)
        if global_scale is not None:
            global_scale.copy_(generate_gparam(matrix.min(), matrix.max()))
        if hasattr(linear, f"{name}_scale"):
            scale, _ = calculate_qparams(*extremes(matrix, args), args, global_scale)
            getattr(linear, f"{name}_scale").copy_(scale)


@torch.no_grad()
def save_compressed(folder, presets, x):
    """One layer for each preset, and a dense one. Returns the decompressed model and each layer's emulated output."""
    model = torch.nn.Sequential(OrderedDict((name, torch.nn.Linear(K, N)) for name in [*presets, "dense"]))
    for seed, linear in enumerate(model):
        linear.weight.copy_(uneven(N, K, seed))
        linear.bias.copy_(uneven(1, N, seed + 10)[0])
    model.to(x.dtype)
    groups = {f"group_{name}": preset_name_to_scheme(name, [name]) for name in presets}
    apply_quantization_config(model, QuantizationConfig(config_groups=groups, ignore=["dense"]))
    for name in presets:
        calibrate(model.get_submodule(name), x)
    outputs = {name: model.get_submodule(name)(x[None])[0] for name in presets}

    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    save_file({name: t.contiguous() for name, t in model.state_dict().items()}, folder / "model.safetensors")
    compressor.update_config(str(folder))
    compressor.decompress_model(model)
    return model, outputs


LAYOUTS = {
    "FP8": "e4m3 tensor",
    "FP8_DYNAMIC": "e4m3 row",
    "FP8_BLOCK": "e4m3 128x128",
    "NVFP4": "e2m1 1x16",
    "NVFP4A16": "e2m1 1x16",
    "MXFP4A16": "e2m1 1x32",
    "MXFP8A16": "e4m3 1x32",
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("preset", LAYOUTS)
def test_weights_match_the_decompressor(client, tmp_path, preset, dtype):
    x = uneven(9, K, 20).to(dtype)
    model, _ = save_compressed(tmp_path, [preset], x)
    ours = client.layers(tmp_path, x)
    assert ours.metadata[preset] == LAYOUTS[preset]
    ours.check_layer("dense", x, model.dense.weight, model.dense.bias)
    linear = model.get_submodule(preset)
    exact = dtype == torch.float32 and preset.startswith("FP8")
    ours.check_layer(preset, x, linear.weight, linear.bias, rtol=0 if exact else BF16_STEP)


@pytest.mark.parametrize("preset", ["FP8", "FP8_DYNAMIC", "FP8_BLOCK", "NVFP4"])
def test_quantized_activations_match_the_forward_pass(client, tmp_path, preset):
    x = uneven(9, K, 20)
    _, outputs = save_compressed(tmp_path, [preset], x)
    ours = client.layers(tmp_path, x).tensors
    assert (f"{preset}.input_scale" in ours) == (preset in ("FP8", "NVFP4"))
    error = relative_error(ours[f"{preset}.y_quantized"], outputs[preset])
    assert error < min(OTHER_QUANTIZER, relative_error(ours[f"{preset}.y"], outputs[preset]) / 4)


@torch.no_grad()
def test_a_rotation_at_run_time_is_refused_and_one_in_the_weights_is_not(client, tmp_path):
    model = torch.nn.Sequential(OrderedDict((name, torch.nn.Linear(64, 64)) for name in ["a", "b", "folded"]))
    uses = [
        TransformArgs(targets="Linear", ignore="folded", location="input"),
        TransformArgs(targets="Linear", location="weight_input", inverse=True),
    ]
    apply_transform_config(model, TransformConfig(config_groups={"v": TransformScheme(type="hadamard", apply=uses)}))
    # The layers share one rotation, which transformers saves once.
    tensors = {name: t.contiguous() for name, t in model.state_dict().items() if not name.startswith("b.v_")}
    save_file(tensors, tmp_path / "model.safetensors")
    ModelCompressor.from_pretrained_model(model).update_config(str(tmp_path))

    x = uneven(3, 64)
    ours = client.layers(tmp_path, x)
    assert ours.metadata.keys() == {"a", "b", "folded"}
    assert "a.v_input.weight" in ours.metadata["a"]
    assert "transform_config" in ours.metadata["b"]
    ours.check_layer("folded", x, model.folded.weight, model.folded.bias)


def test_a_mixed_model_gives_all_its_layers(client, tmp_path):
    x = uneven(9, K, 20)
    presets = ["FP8_BLOCK", "NVFP4", "W8A8", "W4A16", "W4A16_ASYM", "W8A16", "W4A8"]
    model, _ = save_compressed(tmp_path, presets, x)
    ours = client.layers(tmp_path, x)
    assert ours.metadata["W8A8"] == "i8 row"
    for name in presets:
        linear = model.get_submodule(name)
        ours.check_layer(name, x, linear.weight, linear.bias, rtol=BF16_STEP if name == "NVFP4" else 0)


@pytest.mark.parametrize("release", ["current", "old"])
def test_integers_at_every_width(client, tmp_path, release):
    """Releases before 0.18 pack other words, and only they still write a g_idx."""
    if release == "current":
        integer_models.save_all(tmp_path)
    elif old := os.environ.get("SCANT_OLD_COMPRESSED_TENSORS"):
        subprocess.run(
            [sys.executable, integer_models.__file__, tmp_path], env=os.environ | {"PYTHONPATH": old}, check=True
        )
    else:
        pytest.skip("set SCANT_OLD_COMPRESSED_TENSORS to a folder that holds compressed-tensors 0.17.1")
    x = uneven(5, integer_models.K, 1)
    folders = sorted(tmp_path.iterdir())
    assert len(folders) == (6 if release == "current" else 7) * 8
    for folder in folders:
        theirs = torch.load(folder / "decompressed.pt")
        ours = client.layers(folder, x)
        assert ours.metadata.keys() == theirs.keys()
        for name, weight in theirs.items():
            ours.check_layer(name, x, weight)


def test_a_packed_stack(client, tmp_path):
    codes = torch.randint(-4, 4, (3, 40, 96), dtype=torch.int8, generator=torch.Generator().manual_seed(0))
    scale = uneven(120, 3).abs().reshape(3, 40, 3)
    tensors = {"packed": pack_to_int32(codes, 3), "scale": scale, "shape": torch.tensor(codes.shape)}
    save_file({"experts.down_proj.weight_" + key: t for key, t in tensors.items()}, tmp_path / "model.safetensors")
    groups = {"g": {"targets": ["Linear"], "weights": {"num_bits": 3, "group_size": 32, "strategy": "group"}}}
    config = QuantizationConfig(config_groups=groups, format="pack-quantized").model_dump(mode="json")
    (tmp_path / "config.json").write_text(json.dumps({"quantization_config": config}))
    x = uneven(5, 96, 1)
    ours = client.layers(tmp_path, x)
    theirs = unpack_from_int32(tensors["packed"], 3, codes.shape) * scale.repeat_interleave(32, -1)
    for expert in range(3):
        ours.check_layer(f"experts.down_proj.{expert}", x, theirs[expert])
