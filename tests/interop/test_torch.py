"""PyTorch's float8 casts and its scaled matmul."""

import pytest
import torch
from harness import EXACT_OPERANDS, Results, relative_error, uneven
from safetensors.torch import save_file

FP8 = [torch.float8_e4m3fn, torch.float8_e5m2]


def quantize(matrix, dtype, per_row):
    amax = matrix.abs().amax(dim=1, keepdim=True) if per_row else matrix.abs().max()
    scale = amax / torch.finfo(dtype).max
    return (matrix / scale).to(dtype), scale


@pytest.mark.parametrize("dtype", [*FP8, torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_a_plain_cast_loads(client, dtype):
    weight, bias, x = uneven(37, 100).to(dtype), uneven(1, 37, 1)[0], uneven(5, 100, 2)
    client.layers_of({"l.weight": weight, "l.bias": bias}, x).check_layer("l", x, weight, bias)


@pytest.mark.parametrize("dtype", FP8, ids=str)
def test_every_code_means_the_same(client, dtype):
    codes = torch.arange(256, dtype=torch.uint8).view(dtype).reshape(16, 16)
    ours = client.layers_of({"l.weight": codes}, uneven(1, 16)).tensors["l.weight"]
    torch.testing.assert_close(ours, codes.float(), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("per_row", [False, True], ids=["tensor", "row"])
@pytest.mark.parametrize("a_dtype", FP8, ids=str)
def test_scaled_mm_agrees(client, tmp_path, a_dtype, per_row):
    a, a_scale = quantize(uneven(19, 160), a_dtype, per_row)
    b, b_scale = quantize(uneven(48, 160, 1), torch.float8_e4m3fn, per_row)
    bias = uneven(1, 48, 2)[0]
    theirs = torch._scaled_mm(a, b.T, a_scale, b_scale.T if per_row else b_scale, bias, out_dtype=torch.float32)

    tensors = {"a.weight": a, "a.weight_scale": a_scale, "b.weight": b, "b.weight_scale": b_scale, "b.bias": bias}
    save_file(tensors, tmp_path / "in.safetensors")
    client.run("scaled_mm", tmp_path / "in.safetensors", tmp_path / "out.safetensors")
    assert relative_error(Results.load(tmp_path / "out.safetensors").tensors["y"], theirs) < EXACT_OPERANDS
