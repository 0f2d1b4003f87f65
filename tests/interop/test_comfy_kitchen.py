"""Tensors from comfy-kitchen, ComfyUI's quantizer, under markers that the test adds."""

import json

import pytest
import torch
from harness import uneven

kitchen = pytest.importorskip("comfy_kitchen.tensor")

FORMATS = {
    "float8_e4m3fn": (kitchen.TensorCoreFP8Layout, {"scale": "recalculate"}),
    "float8_e5m2": (kitchen.TensorCoreFP8Layout, {"scale": "recalculate", "dtype": torch.float8_e5m2}),
    "int8_tensorwise": (kitchen.TensorWiseINT8Layout, {"per_channel": True}),
    "mxfp8": (kitchen.TensorCoreMXFP8Layout, {}),
    "nvfp4": (kitchen.TensorCoreNVFP4Layout, {}),
}


@pytest.mark.parametrize("shape", [(256, 128), (150, 100)], ids=["whole", "padded"])
@pytest.mark.parametrize("name", FORMATS)
def test_layers_match_its_dequantizer(client, name, shape):
    layout, options = FORMATS[name]
    rows, cols = shape
    bias, x = uneven(1, rows, 1)[0], uneven(6, cols, 2)
    codes, params = layout.quantize(uneven(rows, cols), **options)
    tensors = {"l.weight" + suffix: t for suffix, t in layout.state_dict_tensors(codes, params).items()}
    tensors["l.bias"] = bias
    tensors["l.comfy_quant"] = torch.tensor(list(json.dumps({"format": name}).encode()), dtype=torch.uint8)
    ours = client.layers_of(tensors, x, cols=cols)
    ours.check_layer("l", x, layout.dequantize(codes, params)[:rows, :cols], bias)
