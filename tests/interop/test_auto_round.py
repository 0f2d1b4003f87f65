"""A small Llama that AutoRound quantizes, without tuning, and exports."""

import pytest
import tokenizers
import transformers
from harness import relative_error, uneven

auto_round = pytest.importorskip("auto_round")

PREFIX = "model.layers.0.mlp.down_proj"
N, K = 64, 128
X = uneven(3, K, 1)


@pytest.fixture(autouse=True)
def own_directory(tmp_path, monkeypatch):
    """AutoRound leaves a work space in the current directory."""
    monkeypatch.chdir(tmp_path)


def export_model(folder, form, **scheme):
    """Gives the folder of the export, and the rounded weight that AutoRound packed."""
    config = transformers.LlamaConfig(
        hidden_size=N, intermediate_size=K, num_hidden_layers=1, num_attention_heads=2, vocab_size=64
    )
    model = transformers.LlamaForCausalLM(config).half().requires_grad_(False)
    model.get_submodule(PREFIX).weight.copy_(uneven(N, K))
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{i}": i for i in range(64)}, unk_token="w0"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words)
    tool = auto_round.AutoRound(model, tokenizer, iters=0, disable_opt_rtn=True, device_map="cpu", **scheme)
    rounded = tool.quantize()[0].get_submodule(PREFIX).weight.detach().float().clone()
    tool.save_quantized(str(folder), format=form)
    return next(folder.rglob("model.safetensors")).parent, rounded


@pytest.mark.parametrize("sym", [True, False])
@pytest.mark.parametrize(
    ("form", "bits"), [("auto_awq", 4), ("auto_gptq", 4), ("auto_round", 5), ("auto_round", 6), ("auto_round", 7)]
)
def test_integers(client, tmp_path, form, bits, sym):
    # AutoRound exports symmetric codes of 5 to 7 bits only for single layers of a model of another width.
    widths = {"bits": 4, "layer_config": {PREFIX: {"bits": bits}}} if sym else {"bits": bits}
    folder, rounded = export_model(tmp_path, form, sym=sym, group_size=32, **widths)
    ours = client.layers(folder, X)
    assert ours.metadata[PREFIX] == "i32 gptq"
    assert relative_error(ours.tensors[PREFIX + ".weight"], rounded) < 2**-8  # it rounds the weight to 16 bits


@pytest.mark.parametrize(
    ("scheme", "layout"), [("MXFP4", "e2m1 1x32"), ("MXFP8", "e4m3 1x32"), ("FPW8A16", "e4m3 tensor"), ("MXINT4", None)]
)
def test_other_types(client, tmp_path, scheme, layout):
    folder, rounded = export_model(tmp_path, "auto_round", scheme=scheme)
    ours = client.layers(folder, X)
    if layout is None:
        assert "mx_int" in ours.metadata[PREFIX]
    else:
        assert ours.metadata[PREFIX] == layout
        assert relative_error(ours.tensors[PREFIX + ".weight"], rounded) < 2**-8
