"""Runs the C++ client, and compares its results with a tool's."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save_file

# Relative L2 errors that scant promises for an f32 output.
EXACT_OPERANDS = 2e-5
ROUNDED_OPERANDS = 2e-3  # wide activations, or 128-blocks
# Two quantizers may round a few activations to neighbouring codes.
OTHER_QUANTIZER = 2e-2


def uneven(rows: int, cols: int, seed: int = 0) -> torch.Tensor:
    """Magnitudes vary along both axes, so a scale that is read from the wrong place shows."""
    generator = torch.Generator().manual_seed(seed)
    by_row = 2 ** (4 * torch.rand(rows, 1, generator=generator) - 2)
    by_col = 2 ** (2 * torch.sin(torch.arange(cols) / 23))
    return torch.randn(rows, cols, generator=generator) * by_row * by_col / 16


def relative_error(ours: torch.Tensor, theirs: torch.Tensor) -> float:
    assert ours.shape == theirs.shape
    return float((ours.double() - theirs.double()).norm() / theirs.double().norm())


@dataclass
class Results:
    tensors: dict[str, torch.Tensor]
    metadata: dict[str, str]

    @staticmethod
    def load(path: Path) -> "Results":
        with safe_open(path, "pt") as file:
            names = file.keys()
            return Results({name: file.get_tensor(name).clone() for name in names}, file.metadata() or {})

    def check_layer(
        self, prefix: str, x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None, rtol: float = 0.0
    ) -> None:
        """`weight` is what the tool itself dequantizes; `rtol` is how far each element may be from it."""
        assert prefix + ".weight" in self.tensors, self.metadata
        torch.testing.assert_close(self.tensors[prefix + ".weight"], weight.float(), rtol=rtol, atol=0)
        product = x[:, : weight.shape[1]].double() @ weight.double().T
        expected = product if bias is None else product + bias.double()
        assert relative_error(self.tensors[prefix + ".y"], expected) < ROUNDED_OPERANDS


@dataclass
class Client:
    program: Path
    scratch: Path

    def run(self, *args: str | Path) -> None:
        done = subprocess.run([self.program, *args], capture_output=True, text=True, check=False, timeout=120)
        assert done.returncode == 0, done.stderr

    def layers(self, checkpoint: Path, x: torch.Tensor, **options: str | int) -> Results:
        given, written = self.scratch / "x.safetensors", self.scratch / "out.safetensors"
        save_file({"x": x}, given)
        self.run("layers", checkpoint, given, written, *(f"{key}={value}" for key, value in options.items()))
        return Results.load(written)

    def experts(self, checkpoint: Path, *prefixes: str) -> Results:
        self.run("experts", checkpoint, self.scratch / "out.safetensors", *prefixes)
        return Results.load(self.scratch / "out.safetensors")

    def gptq(self, model: Path, folder: Path, plan: dict[str, str]) -> None:
        """`plan` maps prefixes to "FORMAT BITS GROUP_SIZE sym|asym"."""
        save_file({"unused": torch.zeros(1)}, self.scratch / "plan.safetensors", plan or None)
        self.run("gptq", model, folder, self.scratch / "plan.safetensors")

    def layers_of(self, tensors: dict[str, torch.Tensor], x: torch.Tensor, **options: str | int) -> Results:
        """For tensors that need no config."""
        save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, self.scratch / "model.safetensors")
        return self.layers(self.scratch / "model.safetensors", x, **options)

    def adapted(self, adapter: Path, base: Path, layouts: dict[str, str], inputs: dict[str, torch.Tensor]) -> Results:
        """`layouts` maps modules to "out_in" or "in_out", and must reach every entry."""
        given, written = self.scratch / "x.safetensors", self.scratch / "out.safetensors"
        save_file({name + ".x": x.contiguous().clone() for name, x in inputs.items()}, given, layouts)
        self.run("adapted", adapter, base, given, written)
        return Results.load(written)
