"""Runs scant_llm."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

import torch

TEXT = (
    "The ferry left at 6:45, twenty minutes late. Nobody on board seemed to mind: the sea was flat, the café was open, "
    "and Zoë's dog had found a sunny patch of deck.\n\nBy noon they could see the island."
)


@dataclass
class Engine:
    program: Path

    def run(self, *args) -> bytes:
        done = subprocess.run([self.program, *map(str, args), "--threads", "2"], capture_output=True, check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def logits(self, folder: Path, *flags, text: str = TEXT) -> torch.Tensor:
        raw = bytearray(self.run("logits", folder, "--prompt", text, *flags))
        return torch.frombuffer(raw, dtype=torch.float32).view(-1, 50257)

    def logits_of_ids(self, folder: Path, ids: list[int], *flags) -> torch.Tensor:
        raw = bytearray(self.run("logits", folder, "--ids", ",".join(map(str, ids)), *flags))
        return torch.frombuffer(raw, dtype=torch.float32).view(len(ids), -1)

    def tokens(self, folder: Path, text: str) -> list[int]:
        done = subprocess.run([self.program, "tokenize", folder, "--prompt", text], capture_output=True, check=True)
        return [int(word) for word in done.stdout.split()]
