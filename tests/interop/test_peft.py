"""Adapters that PEFT saves give its layers' outputs here, and a merge saved here gives the same outputs in PEFT."""

import copy
import dataclasses
import json
import warnings
from pathlib import Path

import pytest
import torch
import transformers
from adapter_models import IMAGES, SMALL_LAYERS, adapted_layers, check_layers, pretend_training, small_network
from harness import EXACT_OPERANDS, relative_error
from huggingface_hub import snapshot_download
from peft import (
    LoHaConfig,
    LoKrConfig,
    LoraConfig,
    MontecloraConfig,
    PeftModel,
    TrainableTokensConfig,
    VeloraConfig,
    get_peft_model,
)
from safetensors.torch import load_file, save_file

TOKENS = torch.tensor([[464, 2068, 7586, 21831, 18045], [625, 262, 16931, 3290, 50256]])
# "^c_fc" and "proj" must match nothing.
PATTERNS = {
    "rank_pattern": {"h.0.attn.c_attn": 2, r"h\.[0-2]\.mlp\..*": 12, "c_proj": 3, "^c_fc": 1},
    "alpha_pattern": {"mlp.c_proj": 2.5, "proj": 100, r"^transformer\.h\.5\.attn\.c_(attn|proj)": 40},
}
DISTILGPT2 = {
    "plain": {},
    "rslora": {"use_rslora": True},
    "dora": {"use_dora": True},
    "patterns": PATTERNS,
    "rslora_dora_patterns": {"use_rslora": True, "use_dora": True, **PATTERNS},
    "lora_bias": {"lora_bias": True},
    "all_biases_and_a_norm": {"bias": "all", "modules_to_save": ["ln_f"]},
    "embedding": {"target_modules": ["wte", "wpe", "c_fc"]},
}


@pytest.fixture(scope="module")
def checkpoint():
    return Path(snapshot_download("distilbert/distilgpt2", allow_patterns=["config.json", "model.safetensors"]))


@pytest.fixture
def load(checkpoint):
    return lambda: transformers.AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32)


def saved(model, folder, seed=0, config=None, **settings):
    """The model with a trained adapter, which is also in the folder."""
    usual = {"r": 4, "lora_alpha": 12, "target_modules": ["c_attn", "c_proj", "c_fc"]}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # on fan_in_fan_out, tied tables and saved embeddings
        adapted = get_peft_model(model, config or LoraConfig(**usual | settings))
        pretend_training(adapted, seed)
        adapted.save_pretrained(folder)
    return adapted


@pytest.mark.parametrize("name", DISTILGPT2)
def test_distilgpt2_gives_pefts_layer_outputs(client, checkpoint, load, tmp_path, name):
    model = saved(load(), tmp_path, **DISTILGPT2[name])
    check_layers(client, tmp_path, checkpoint, adapted_layers(model.base_model.model), lambda: model(TOKENS))


@pytest.mark.filterwarnings("error:.*missing adapter keys", "ignore:fan_in_fan_out", "ignore:The following .* keys")
@pytest.mark.parametrize(
    "second", [{"target_modules": ["c_attn", "wpe"], "r": 6}, {"target_modules": ["attn.c_proj"], "lora_bias": True}]
)
def test_a_merge_saved_here_gives_the_same_outputs_in_peft(client, checkpoint, load, tmp_path, second):
    style, subject = tmp_path / "style", tmp_path / "subject"
    saved(load(), style, 1, use_rslora=True, target_modules=["c_proj", "c_fc", "h.0.attn.c_attn"], **PATTERNS)
    saved(load(), subject, 2, **second)
    strengths = {"style": 0.7, "subject": -0.4}
    client.run("merge", tmp_path / "merged", style, str(strengths["style"]), subject, str(strengths["subject"]))

    both = PeftModel.from_pretrained(load(), style, "style")
    both.load_adapter(subject, "subject")
    both.base_model.set_adapter(list(strengths), inference_mode=True)
    for layer in adapted_layers(both.base_model.model).values():
        for name, strength in strengths.items():
            layer.set_scale(name, strength)
    merged = PeftModel.from_pretrained(load(), tmp_path / "merged")
    with torch.no_grad():
        theirs = both.eval()(TOKENS).logits
        assert relative_error(merged(TOKENS).logits, theirs) < EXACT_OPERANDS
        with merged.disable_adapter():
            assert relative_error(merged(TOKENS).logits, theirs) > 1000 * EXACT_OPERANDS
    layers = adapted_layers(merged.base_model.model)
    check_layers(client, tmp_path / "merged", checkpoint, layers, lambda: merged(TOKENS))


@pytest.mark.parametrize(
    ("vocabulary", "settings"),
    [
        (54, {"modules_to_save": ["embed_tokens", "lm_head"]}),
        (50, {"bias": "all", "modules_to_save": ["k_proj", "norm"]}),
        (50, {"target_modules": ["embed_tokens", "lm_head", "up_proj"]}),
        (50, {"target_modules": "all-linear", "use_dora": True}),
        (50, {"init_lora_weights": "mica"}),
        (50, {"init_lora_weights": "nora"}),
        (50, {"velora_config": VeloraConfig(num_groups=4)}),
        (50, {"monteclora_config": MontecloraConfig()}),
        (50, {"ensure_weight_tying": True, "modules_to_save": ["embed_tokens"]}),
        (50, {"ensure_weight_tying": True, "target_modules": ["embed_tokens"]}),
    ],
)
def test_a_small_llama_with_new_tokens_or_saved_modules(client, tmp_path, vocabulary, settings):
    config = transformers.LlamaConfig(
        hidden_size=32, intermediate_size=48, num_hidden_layers=2, num_attention_heads=2, vocab_size=50
    )
    config.attention_bias = True
    config.tie_word_embeddings = "ensure_weight_tying" in settings
    transformers.LlamaForCausalLM(config).save_pretrained(tmp_path / "base")
    base = transformers.LlamaForCausalLM.from_pretrained(tmp_path / "base")
    base.resize_token_embeddings(vocabulary, mean_resizing=False)
    save_file({key: value.clone() for key, value in base.state_dict().items()}, tmp_path / "untied.safetensors")
    model = saved(base, tmp_path / "adapter", **{"target_modules": ["q_proj"]} | settings)
    layers = adapted_layers(model.base_model.model)
    tokens = torch.arange(vocabulary)[None]
    check_layers(client, tmp_path / "adapter", tmp_path / "untied.safetensors", layers, lambda: model(tokens))


@pytest.mark.parametrize(
    ("vocabulary", "tied", "config"),
    [
        (50, False, LoraConfig(target_modules=["q_proj"], trainable_token_indices=[7, 3, 49])),
        (50, True, LoraConfig(target_modules=["q_proj"], trainable_token_indices=[7, 3, 49])),
        (54, False, LoraConfig(target_modules=["q_proj"], trainable_token_indices=[53, 50])),
        (54, True, LoraConfig(target_modules=["q_proj"], trainable_token_indices={"embed_tokens": [53, 50]})),
        (
            50,
            True,
            LoraConfig(target_modules=["q_proj"], trainable_token_indices={"embed_tokens": [1], "lm_head": [2]}),
        ),
        (50, True, TrainableTokensConfig(token_indices=[7, 3])),
    ],
)
def test_trained_tokens_reach_the_table_and_a_tied_head(client, tmp_path, vocabulary, tied, config):
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1, "num_attention_heads": 2}
    model_config = transformers.LlamaConfig(**sizes, vocab_size=50, tie_word_embeddings=tied)
    transformers.LlamaForCausalLM(model_config).save_pretrained(tmp_path / "base")
    base = transformers.LlamaForCausalLM.from_pretrained(tmp_path / "base")
    save_file({key: value.clone() for key, value in base.state_dict().items()}, tmp_path / "base.safetensors")
    base.resize_token_embeddings(vocabulary, mean_resizing=False)
    model = saved(base, tmp_path / "adapter", config=config)
    layers = adapted_layers(model.base_model.model) | {"lm_head": model.get_output_embeddings()}
    tokens = torch.arange(vocabulary)[None]
    head = "lm_head" if tied else ""
    check_layers(client, tmp_path / "adapter", tmp_path / "base.safetensors", layers, lambda: model(tokens), head)


MOE = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 8}
MOE |= {"vocab_size": 20, "num_experts_per_tok": 2, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
# Each has square experts in one of its two stacks, and its layout.
MOE_MODELS = {
    "qwen3": (lambda: transformers.Qwen3MoeConfig(**MOE, num_experts=3, moe_intermediate_size=8), "out_in"),
    "gpt_oss": (lambda: transformers.GptOssConfig(**MOE, num_local_experts=3, intermediate_size=16), "in_out"),
    "llama4": (lambda: transformers.Llama4TextConfig(**MOE, num_local_experts=3, intermediate_size=16), "in_out"),
}
BOTH_STACKS = ["experts.down_proj", "experts.gate_up_proj"]


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("qwen3", {"target_modules": ["q_proj", "gate", "gate_proj", "up_proj", "down_proj"]}),
        ("qwen3", {"target_modules": "all-linear"}),
        ("qwen3", {"target_parameters": ["gate_up_proj"], "r": 3, "rank_pattern": {"gate_up_proj": 1}}),
        ("gpt_oss", {"target_parameters": BOTH_STACKS, "use_rslora": True, "alpha_pattern": {"down_proj": 3}}),
        ("gpt_oss", {"target_parameters": ["0.mlp.experts.down_proj", "router.weight"]}),
        ("llama4", {"target_parameters": BOTH_STACKS}),
    ],
)
def test_each_experts_slot_gives_pefts_merged_stack(client, tmp_path, name, settings):
    make_config, layout = MOE_MODELS[name]
    base = transformers.AutoModelForCausalLM.from_config(make_config())
    before = {key: value.clone() for key, value in base.state_dict().items()}
    save_file(before, tmp_path / "base.safetensors")
    model = saved(base, tmp_path / "adapter", **{"target_modules": ["q_proj"]} | settings)
    theirs = {
        key: value for key, value in model.merge_and_unload().state_dict().items() if (value != before[key]).any()
    }
    assert any(value.dim() == 3 for value in theirs.values())
    layouts = {key.removesuffix(".weight"): layout if value.dim() == 3 else "out_in" for key, value in theirs.items()}
    ours = client.adapted(tmp_path / "adapter", tmp_path / "base.safetensors", layouts, {"unused": torch.zeros(1)})
    for key, value in theirs.items():
        assert relative_error(ours.tensors[key] - before[key], value - before[key]) < EXACT_OPERANDS, key


@pytest.mark.parametrize(
    "config",
    [
        LoKrConfig(r=16, alpha=4, target_modules=SMALL_LAYERS, alpha_pattern={"square": 40}),
        LoKrConfig(r=2, alpha=5, target_modules=SMALL_LAYERS, decompose_both=True, rank_pattern={"last": 1}),
        LoKrConfig(r=2, alpha=5, target_modules=SMALL_LAYERS, decompose_factor=2, use_effective_conv2d=True),
        LoHaConfig(r=3, alpha=7, target_modules=SMALL_LAYERS),
        LoHaConfig(r=3, alpha=7, target_modules=SMALL_LAYERS, use_effective_conv2d=True),
    ],
)
def test_lokr_and_loha_give_pefts_layer_outputs(client, tmp_path, config):
    base = small_network()
    save_file(base.state_dict(), tmp_path / "base.safetensors")
    model = saved(base, tmp_path / "adapter", config=config)
    layers = adapted_layers(model.base_model.model)
    check_layers(client, tmp_path / "adapter", tmp_path / "base.safetensors", layers, lambda: model(IMAGES))


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2, torch.float64])
def test_factors_in_another_float_type_give_what_peft_loads(client, tmp_path, dtype):
    save_file(small_network().state_dict(), tmp_path / "base.safetensors")
    saved(small_network(), tmp_path / "adapter", target_modules=SMALL_LAYERS)
    file = tmp_path / "adapter/adapter_model.safetensors"
    save_file({key: value.to(dtype, copy=True) for key, value in load_file(file).items()}, file)
    model = PeftModel.from_pretrained(small_network(), tmp_path / "adapter")
    layers = adapted_layers(model.base_model.model)
    check_layers(client, tmp_path / "adapter", tmp_path / "base.safetensors", layers, lambda: model(IMAGES))


def test_dora_runs_beside_an_fp8_weight(client, tmp_path):
    base = small_network()
    stored = {key: value.clone() for key, value in base.state_dict().items()}
    for name in ["square", "last"]:
        scale = stored[name + ".weight"].abs().amax(1, keepdim=True) / 448
        codes = (stored[name + ".weight"] / scale).to(torch.float8_e4m3fn)
        stored |= {name + ".weight": codes, name + ".weight_scale": scale}
        base.get_submodule(name).weight.data = codes.float() * scale
    save_file(stored, tmp_path / "base.safetensors")
    model = saved(base, tmp_path / "adapter", target_modules=["square", "last"], use_dora=True)
    layers = adapted_layers(model.base_model.model)
    check_layers(client, tmp_path / "adapter", tmp_path / "base.safetensors", layers, lambda: model(IMAGES))


@pytest.mark.filterwarnings("error:.*missing adapter keys")
@pytest.mark.parametrize("dims", [1, 2, 3])
def test_convolutions_merged_here_give_the_same_outputs_in_peft(client, tmp_path, dims):
    def network():
        torch.manual_seed(0)
        conv = getattr(torch.nn, f"Conv{dims}d")
        return torch.nn.Sequential(conv(3, 4, (3, 2, 4)[:dims]), conv(4, 5, 1))

    saved(network(), tmp_path / "first", 1, target_modules=["0", "1"])
    saved(network(), tmp_path / "second", 2, target_modules=["0"], r=2, lora_bias=True)
    client.run("merge", tmp_path / "merged", tmp_path / "first", "1", tmp_path / "second", "1")
    both = PeftModel.from_pretrained(network(), tmp_path / "first", "first")
    both.load_adapter(tmp_path / "second", "second")
    both.base_model.set_adapter(["first", "second"], inference_mode=True)
    merged = PeftModel.from_pretrained(network(), tmp_path / "merged")
    x = torch.randn(2, 3, *[5] * dims)
    with torch.no_grad():
        assert relative_error(merged(x), both(x)) < EXACT_OPERANDS
        assert relative_error(network()(x), both(x)) > 1000 * EXACT_OPERANDS


@pytest.mark.parametrize("config", [LoraConfig, LoKrConfig, LoHaConfig, TrainableTokensConfig])
def test_every_field_of_pefts_config_is_decided(config):
    decided = (Path(__file__).parents[2] / "include/scant/io/adapter/config.hpp").read_text()
    assert [field.name for field in dataclasses.fields(config) if field.name not in decided] == []


@pytest.mark.parametrize("version", ["0.22.0", "0.17.0"])
@pytest.mark.filterwarnings("ignore:.*applied the out_proj LoRA weights")
def test_multihead_attention_is_scaled_as_peft_loads_it(client, tmp_path, version):
    base = torch.nn.ModuleDict({"attn": torch.nn.MultiheadAttention(8, 2)})
    saved(copy.deepcopy(base), tmp_path, target_modules=["attn"], rank_pattern={"attn": 2})
    config = tmp_path / "adapter_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"peft_version": version}))

    def weights(attention):
        return {"attn.weight": attention.in_proj_weight, "attn.base_layer.out_proj.weight": attention.out_proj.weight}

    save_file(weights(base["attn"]), tmp_path / "base.safetensors")
    theirs = weights(PeftModel.from_pretrained(base, tmp_path).merge_and_unload()["attn"])
    layouts = {name.removesuffix(".weight"): "out_in" for name in theirs}
    ours = client.adapted(tmp_path, tmp_path / "base.safetensors", layouts, {"unused": torch.zeros(1)}).tensors
    for name, weight in theirs.items():
        assert relative_error(ours[name], weight.detach()) < EXACT_OPERANDS
