"""The 8-bit layers of bitsandbytes and optimum-quanto."""

import pytest
import torch
from harness import uneven

N, K = 40, 96
X = uneven(3, K, 1)


def linear() -> torch.nn.Linear:
    layer = torch.nn.Linear(K, N).requires_grad_(False)
    layer.weight.copy_(uneven(N, K))
    return layer


def test_bitsandbytes(client):
    bnb = pytest.importorskip("bitsandbytes")
    layer = bnb.nn.Linear8bitLt(K, N, has_fp16_weights=False)
    layer.load_state_dict(linear().state_dict())
    tensors = torch.nn.ModuleDict({"l": layer.to("cpu")}).state_dict()
    theirs = bnb.functional.int8_vectorwise_dequant(tensors["l.weight"], tensors["l.SCB"])
    client.layers_of(tensors, X).check_layer("l", X, theirs, tensors["l.bias"], rtol=2**-21)


@pytest.mark.parametrize("weights", ["qint8", "qfloat8_e4m3fn", "qint4"])
def test_quanto(client, weights):
    quanto = pytest.importorskip("optimum.quanto")
    model = torch.nn.ModuleDict({"l": linear()})
    quanto.quantize(model, weights=weights)
    quanto.freeze(model)
    ours = client.layers_of(model.state_dict(), X)
    if weights == "qint4":
        assert ours.metadata["l"].startswith("refused")
    else:
        ours.check_layer("l", X, model["l"].weight.dequantize(), model["l"].bias.detach())
