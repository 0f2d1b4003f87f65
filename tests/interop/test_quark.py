"""A small Llama that AMD's Quark quantizes and exports."""

import pytest
import torch
import transformers
from harness import relative_error, uneven

# Quark 0.13 imports only with this decorator, which PyTorch 2.16 lacks. It does not change results.
if not hasattr(torch.jit, "script"):
    torch.jit.script = lambda function: function

quark = pytest.importorskip("quark.torch")

PREFIX = "model.layers.0.mlp.down_proj"
N, K = 128, 256
LAYOUTS = {
    "fp8": "e4m3 tensor",
    "ptpc_fp8": "e4m3 row",
    "int8": "i8 tensor",
    "mxfp4": "e2m1 1x32",
    "nvfp4": "e2m1 1x16",
}


@pytest.mark.parametrize("scheme", LAYOUTS)
@torch.no_grad()
def test_weights_match_its_quantizer(client, tmp_path, scheme):
    config = transformers.LlamaConfig(
        hidden_size=N, intermediate_size=K, num_hidden_layers=1, num_attention_heads=2, vocab_size=64
    )
    model = transformers.LlamaForCausalLM(config).eval()
    model.get_submodule(PREFIX).weight.copy_(uneven(N, K))
    recipe = quark.LLMTemplate.get("llama").get_config(scheme, layer_config={"*o_proj": "fp8"})
    quantizer = quark.ModelQuantizer(recipe)
    model = quantizer.quantize_model(model, torch.utils.data.DataLoader(torch.arange(32)[None]))
    layer = model.get_submodule(PREFIX)
    theirs = layer.get_quant_weight(layer.weight).clone()
    quark.export_safetensors(quantizer.freeze(model), str(tmp_path))

    ours = client.layers(tmp_path, uneven(3, K, 1))
    assert ours.metadata[PREFIX] == LAYOUTS[scheme]
    assert ours.metadata["model.layers.0.self_attn.o_proj"] == "e4m3 tensor"
    assert relative_error(ours.tensors[PREFIX + ".weight"], theirs) < 1e-6
