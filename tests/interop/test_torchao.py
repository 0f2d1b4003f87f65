"""torchao's tensors: flattened with their metadata, or bare, for which the caller states the conventions."""

import pytest
import torch
from harness import OTHER_QUANTIZER, relative_error, uneven
from safetensors.torch import save_file
from torchao.prototype.mx_formats.config import ScaleCalculationMode
from torchao.prototype.mx_formats.mx_tensor import MXTensor
from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor, per_tensor_amax_to_scale
from torchao.prototype.safetensors.safetensors_support import flatten_tensor_state_dict
from torchao.quantization import (
    Float8Tensor,
    Int8Tensor,
    IntxUnpackedToInt8Tensor,
    MappingType,
    PerBlock,
    PerGroup,
    PerRow,
    PerTensor,
)

shapes = pytest.mark.parametrize("shape", [(256, 128), (161, 160)], ids=["whole_tiles", "padded_tiles"])
swizzles = pytest.mark.parametrize("swizzle", ["none", "32_4_4"])


@shapes
@swizzles
@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2, torch.float4_e2m1fn_x2], ids=str)
def test_mx(client, dtype, swizzle, shape):
    x = uneven(7, shape[1], 1)
    weight = MXTensor.to_mx(uneven(*shape), dtype, 32, is_swizzled_scales=swizzle != "none")
    tensors = {"l.weight": weight.qdata, "l.weight_scale": weight.scale}
    ours = client.layers_of(tensors, x, nibbles="low_first", swizzle=swizzle)
    ours.check_layer("l", x, weight.dequantize(torch.float32))

    x_quantized = MXTensor.to_mx(x, dtype, 32, ScaleCalculationMode.RCEIL).dequantize(torch.float32)
    theirs = x_quantized @ weight.dequantize(torch.float32).T
    assert relative_error(ours.tensors["l.y_quantized"], theirs) < OTHER_QUANTIZER


@shapes
@swizzles
@pytest.mark.parametrize("two_level", [False, True], ids=["one_level", "two_level"])
def test_nvfp4(client, two_level, swizzle, shape):
    dense, x = uneven(*shape), uneven(7, shape[1], 1)
    global_scale = per_tensor_amax_to_scale(dense.abs().max()) if two_level else None
    weight = NVFP4Tensor.to_nvfp4(dense, per_tensor_scale=global_scale, is_swizzled_scales=swizzle != "none")
    tensors = {"l.weight": weight.qdata, "l.weight_scale": weight.scale}
    if two_level:
        tensors["l.weight_scale_2"] = weight.per_tensor_scale
    ours = client.layers_of(tensors, x, nibbles="low_first", swizzle=swizzle)
    ours.check_layer("l", x, weight.dequantize(torch.float32))

    x_quantized = NVFP4Tensor.to_nvfp4(x, per_tensor_scale=per_tensor_amax_to_scale(x.abs().max()))
    theirs = x_quantized.dequantize(torch.float32) @ weight.dequantize(torch.float32).T
    assert relative_error(ours.tensors["l.y_quantized"], theirs) < OTHER_QUANTIZER


def test_unstated_conventions_are_refused(client):
    weight = NVFP4Tensor.to_nvfp4(uneven(128, 64))
    ours = client.layers_of({"l.weight": weight.qdata, "l.weight_scale": weight.scale}, uneven(1, 64))
    assert "LayerOptions::nibbles and LayerOptions::swizzle" in ours.metadata["l"]


def save_flattened(folder, weights):
    tensors, metadata = flatten_tensor_state_dict(weights)
    save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, folder / "model.safetensors", metadata)


def test_flattened_weights_need_no_options(client, tmp_path):
    dense, x = uneven(256, 384), uneven(5, 384, 1)
    weights = [
        *(Float8Tensor.from_hp(dense, granularity=by) for by in (PerTensor(), PerRow(), PerBlock([128, 128]))),
        *(Int8Tensor.from_hp(dense, by) for by in (PerTensor(), PerRow(), PerGroup(64))),
        Int8Tensor.from_hp(dense, PerRow(), mapping_type=MappingType.ASYMMETRIC),
        IntxUnpackedToInt8Tensor.from_hp(dense, (1, 32), torch.int4, mapping_type=MappingType.ASYMMETRIC),
        MXTensor.to_mx(dense, torch.float8_e4m3fn, 32),
        MXTensor.to_mx(dense, torch.float4_e2m1fn_x2, 32, is_swizzled_scales=True),
        NVFP4Tensor.to_nvfp4(dense),
        NVFP4Tensor.to_nvfp4(dense, per_tensor_scale=per_tensor_amax_to_scale(dense.max()), is_swizzled_scales=True),
    ]
    save_flattened(tmp_path, {f"{i}.weight": weight for i, weight in enumerate(weights)})
    ours = client.layers(tmp_path, x)
    for i, weight in enumerate(weights):
        ours.check_layer(str(i), x, weight.dequantize())


@pytest.mark.parametrize("model_type", ["qwen3_moe", "llama4"])
def test_flattened_stacks_load_if_they_were_quantized_along_the_inputs(client, tmp_path, model_type):
    dense, x = uneven(2 * 128, 128).reshape(2, 128, 128), uneven(5, 128, 1)
    weights = {
        "a.experts.gate_up_proj": MXTensor.to_mx(dense, torch.float4_e2m1fn_x2, 32),
        "b.experts.gate_up_proj": MXTensor.to_mx(dense, torch.float8_e4m3fn, 32, is_swizzled_scales=True),
        "c.experts.gate_up_proj": Float8Tensor.from_hp(dense, granularity=PerRow()),
    }
    save_flattened(tmp_path, weights)
    (tmp_path / "config.json").write_text(f'{{"model_type": "{model_type}"}}')
    ours = client.layers(tmp_path, x)
    for name, weight in weights.items():
        if model_type == "llama4":
            assert ours.metadata[name].startswith("refused")
        else:
            ours.check_layer(name + ".1", x, weight.dequantize(output_dtype=torch.float32)[1])
