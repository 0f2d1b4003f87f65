"""torchao's MX and NVFP4 tensors. They carry no marker, so the caller states the conventions."""

import pytest
import torch
from harness import OTHER_QUANTIZER, relative_error, uneven
from torchao.prototype.mx_formats.config import ScaleCalculationMode
from torchao.prototype.mx_formats.mx_tensor import MXTensor
from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor, per_tensor_amax_to_scale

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
