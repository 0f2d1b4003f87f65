"""Compares an adapter's layers, as scant computes them, with those of a model that its own tool has adapted."""

from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path

import torch
from harness import EXACT_OPERANDS, Client, relative_error
from peft.tuners.tuners_utils import BaseTunerLayer
from peft.utils import AuxiliaryTrainingWrapper
from transformers.pytorch_utils import Conv1D


def pretend_training(model: torch.nn.Module, seed: int = 0) -> None:
    """Moves every trainable tensor, since a fresh adapter has no effect."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for tensor in model.parameters():
            if tensor.requires_grad:
                tensor += 0.05 * torch.randn(tensor.shape, generator=generator)
    model.eval()


def adapted_layers(model: torch.nn.Module) -> dict[str, torch.nn.Module]:
    """Those that PEFT wrapped, and those whose own tensors it trains."""
    layers: dict[str, torch.nn.Module] = {}
    for name, module in model.named_modules():
        wrapped = isinstance(module, BaseTunerLayer | AuxiliaryTrainingWrapper)
        trained = any(tensor.requires_grad for tensor in module.parameters(recurse=False))
        if (wrapped or trained) and not any(name.startswith(outer + ".") for outer in layers):
            layers[name] = module
    return layers


def small_network() -> torch.nn.Sequential:
    """Takes images [N, 12, 3, 3]. Two of its layers are square, where a wrong axis changes no shape."""
    torch.manual_seed(0)
    layers = OrderedDict(
        conv1=torch.nn.Conv2d(12, 36, (3, 2), padding=1),
        conv2=torch.nn.Conv2d(36, 36, 3),
        point=torch.nn.Conv2d(36, 24, 1),
        flat=torch.nn.Flatten(),
        square=torch.nn.Linear(48, 48),
        last=torch.nn.Linear(48, 40, bias=False),
    )
    return torch.nn.Sequential(layers)


SMALL_LAYERS = ["conv1", "conv2", "point", "square", "last"]
IMAGES = torch.randn(2, 12, 3, 3, generator=torch.Generator().manual_seed(0))


def as_rows(base: torch.nn.Module, x: torch.Tensor, y: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    if isinstance(base, torch.nn.Embedding):
        return x.flatten().int(), y.flatten(0, -2)
    if isinstance(base, torch.nn.Conv2d):
        x = torch.nn.functional.unfold(x, base.kernel_size, base.dilation, base.padding, base.stride).mT
        y = y.flatten(2).mT
    return x.flatten(0, -2), y.flatten(0, -2)


def check_layers(
    client: Client,
    adapter: Path,
    base: Path,
    layers: dict[str, torch.nn.Module],
    forward: Callable[[], object],
    tied_head: str = "",
) -> None:
    """Each layer gets the input that it had in `forward`. A norm is compared by its weight and bias."""
    layouts, inputs, theirs = {}, {}, {}
    for name, layer in layers.items():
        inner = getattr(layer, "base_layer", getattr(layer, "original_module", layer))
        layouts[name] = "in_out" if isinstance(inner, Conv1D | torch.nn.Embedding) else "out_in"
        if name == tied_head:
            layouts[name] = "tied"
        if inner.weight.dim() == 1:
            theirs.update({f"{name}.{key}": getattr(layer, key).detach() for key, _ in inner.named_parameters()})
            continue

        def record(_layer, args, y, name=name, inner=inner):
            inputs[name], theirs[name + ".y"] = as_rows(inner, args[0], y.clone())

        layer.register_forward_hook(record)
    with torch.no_grad():
        forward()
    assert len(theirs) >= len(layers) > 0
    ours = client.adapted(adapter, base, layouts, inputs).tensors
    errors = {name: relative_error(ours[name], value) for name, value in theirs.items()}
    print(f"{len(layers)} layers, worst error {max(errors.values()):.1e}")
    assert {name: error for name, error in errors.items() if not error < EXACT_OPERANDS} == {}
