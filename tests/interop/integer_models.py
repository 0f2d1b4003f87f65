"""Integer models from the compressor of compressed-tensors. As a script it uses whichever release it finds."""

import sys
from collections import OrderedDict
from pathlib import Path

import compressed_tensors
import torch
from compressed_tensors.compressors import ModelCompressor
from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config
from compressed_tensors.quantization.utils import calculate_qparams
from harness import uneven
from safetensors.torch import save_file

N, K = 50, 192
# The format and the scheme of the weights.
KINDS = {
    "group": ("pack-quantized", {"strategy": "group", "group_size": 64}),
    "group_asym": ("pack-quantized", {"strategy": "group", "group_size": 16, "symmetric": False}),
    "channel_asym": ("pack-quantized", {"strategy": "channel", "symmetric": False}),
    "tensor_asym": ("pack-quantized", {"strategy": "tensor", "symmetric": False}),
    "bytes": ("int-quantized", {"strategy": "group", "group_size": 32}),
    "bytes_asym": ("int-quantized", {"strategy": "channel", "symmetric": False}),
}
if compressed_tensors.__version__.startswith("0.17"):
    KINDS["g_idx"] = (
        "pack-quantized",
        {"strategy": "group", "group_size": 32, "symmetric": False, "actorder": "group"},
    )


def calibrate(module: torch.nn.Module) -> None:
    args, weight = module.quantization_scheme.weights, module.weight
    if hasattr(module, "weight_g_idx"):
        module.weight_g_idx.copy_(torch.randperm(K) // args.group_size)
        weight = weight[:, torch.argsort(module.weight_g_idx)]
    blocks = weight.reshape(*module.weight_scale.shape, -1)
    scale, zero_point = calculate_qparams(blocks.amin(-1), blocks.amax(-1), args)
    module.weight_scale.copy_(scale / 2)  # so that the extreme codes occur, at 1 bit too
    module.weight_zero_point.copy_(zero_point)


@torch.no_grad()
def save_all(root: Path) -> None:
    """A folder for each kind and width, with the decompressor's weights in decompressed.pt."""
    torch.manual_seed(0)
    for kind, (form, weights) in KINDS.items():
        for bits in range(1, 9):
            modules = OrderedDict(linear=torch.nn.Linear(K, N, bias=False), table=torch.nn.Embedding(N, K))
            model = torch.nn.Sequential(modules)
            scheme = {"targets": list(modules), "weights": {"type": "int", "num_bits": bits, **weights}, "format": form}
            apply_quantization_config(model, QuantizationConfig(config_groups={"g": scheme}))
            for seed, module in enumerate(model):
                module.weight.copy_(uneven(N, K, seed))
                calibrate(module)
            compressor = ModelCompressor.from_pretrained_model(model, quantization_format=form)
            compressor.compress_model(model)
            folder = root / f"{kind}_{bits}"
            folder.mkdir()
            save_file({name: t.contiguous() for name, t in model.state_dict().items()}, folder / "model.safetensors")
            compressor.update_config(str(folder))
            compressor.decompress_model(model)
            torch.save({name: module.weight.data for name, module in modules.items()}, folder / "decompressed.pt")


if __name__ == "__main__":
    save_all(Path(sys.argv[1]))
