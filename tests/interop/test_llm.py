"""For the families after GPT-2, scant_llm gives the logits of transformers and PEFT, and their tokens."""

import json
import subprocess
from pathlib import Path

import pytest
import tokenizers
import torch
import transformers
from adapter_models import pretend_training
from engine import TEXT
from harness import relative_error
from huggingface_hub import snapshot_download
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file, save_file
from test_llm_gpt2 import SAMPLES, TOLERANCE, error_of, load, random_text

IDS = [(37 * i + 5) % 96 for i in range(45)]
SIZES = {
    "vocab_size": 96,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "initializer_range": 0.15,
}
STRETCHED = {"rope_theta": 500.0, "factor": 4.0, "original_max_position_embeddings": 32}
MOE = {"num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
MODELS = {
    "llama": ("llama", {"tie_word_embeddings": True}),
    "llama_biases": ("llama", {"attention_bias": True, "mlp_bias": True, "hidden_act": "gelu"}),
    "llama_linear": ("llama", {"rope_parameters": {"rope_type": "linear", "factor": 3.0, "rope_theta": 100.0}}),
    "llama3": (
        "llama",
        {"rope_parameters": STRETCHED | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}},
    ),
    "qwen3": ("qwen3", {}),
    "qwen3_yarn": ("qwen3", {"rope_parameters": STRETCHED | {"rope_type": "yarn"}, "max_position_embeddings": 128}),
    "qwen3_window": ("qwen3", {"use_sliding_window": True, "sliding_window": 7, "max_window_layers": 1}),
    "qwen3_moe": ("qwen3_moe", MOE | {"norm_topk_prob": True}),
    "qwen3_moe_mixed": ("qwen3_moe", MOE | {"mlp_only_layers": [1], "use_sliding_window": True, "sliding_window": 9}),
    "gpt_oss": (
        "gpt_oss",
        {"num_local_experts": 5, "num_experts_per_tok": 3, "sliding_window": 6, "swiglu_limit": 2.0},
    ),
}
ATTENTION = ["q_proj", "k_proj", "v_proj", "o_proj"]
STACKS = ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"]


def small_model(folder: Path, name: str, **saving) -> Path:
    family, settings = MODELS[name]
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(family, **SIZES | settings))
    pretend_training(model)
    model.save_pretrained(folder, **saving)
    return folder


@torch.no_grad()
def logits_of(model, ids=IDS) -> torch.Tensor:
    return model(torch.tensor([ids])).logits[0]


@pytest.fixture(scope="module")
def smol():
    return Path(
        snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "model.safetensors"])
    )


@pytest.mark.parametrize("name", MODELS)
def test_logits_match_in_steps_of_any_size(engine, tmp_path, name):
    theirs = logits_of(load(small_model(tmp_path, name)))
    for batch in (1, 16, 256):
        assert error_of(engine.logits_of_ids(tmp_path, IDS, "--batch", batch), theirs) < TOLERANCE / 10
    scored = engine.run("perplexity", tmp_path, "--ids", ",".join(map(str, IDS))).decode().split()[-2]
    surprise = torch.nn.functional.cross_entropy(theirs[:-1], torch.tensor(IDS[1:]))
    assert float(scored) == pytest.approx(float(surprise.exp()), 1e-3)


def test_experts_in_stacks_and_a_config_of_transformers_4(engine, tmp_path):
    theirs = logits_of(load(small_model(tmp_path, "qwen3_moe", save_original_format=False)))
    config = json.loads((tmp_path / "config.json").read_text())
    config |= {"rope_theta": config.pop("rope_parameters")["rope_theta"], "rope_scaling": None}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert error_of(engine.logits_of_ids(tmp_path, IDS), theirs) < TOLERANCE / 10


def test_gpt_oss_in_mxfp4(engine, tmp_path):
    model = load(small_model(tmp_path, "gpt_oss")).requires_grad_(False)
    tensors = load_file(tmp_path / "model.safetensors")
    values = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    for name in [name for name in tensors if name.endswith(tuple(STACKS))]:
        experts, k, n = tensors.pop(name).shape
        codes, scales = torch.randint(16, (experts, n, k // 32, 32)), torch.randint(121, 124, (experts, n, k // 32))
        weight = torch.cat([values, -values])[codes] * 2.0 ** (scales[..., None] - 127)
        model.get_parameter(name).copy_(weight.flatten(2).mT)
        tensors |= {f"{name}_blocks": (codes[..., ::2] + 16 * codes[..., 1::2]).byte(), f"{name}_scales": scales.byte()}
    model.config.quantization_config = {"quant_method": "mxfp4"}
    model.config.save_pretrained(tmp_path / "packed")
    save_file(tensors, tmp_path / "packed/model.safetensors")
    assert relative_error(engine.logits_of_ids(tmp_path / "packed", IDS), logits_of(model)) < 5 * TOLERANCE


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("llama", {"target_modules": "all-linear"}),
        ("llama", {"target_modules": ["k_proj", "gate_proj", "embed_tokens"]}),
        ("qwen3", {"target_modules": ["v_proj", "up_proj", "lm_head"], "modules_to_save": ["q_norm"]}),
        ("qwen3", {"target_modules": "all-linear", "use_dora": True}),
        ("qwen3_moe", {"target_modules": ATTENTION, "target_parameters": STACKS}),
        ("qwen3_moe", {"target_modules": [], "target_parameters": ["mlp.gate.weight"]}),
        ("gpt_oss", {"target_modules": ATTENTION, "target_parameters": STACKS}),
    ],
)
def test_adapters(engine, tmp_path, name, settings):
    folder = small_model(tmp_path / "model", name)
    trained = get_peft_model(load(folder), LoraConfig(r=4, lora_alpha=6, **settings))
    pretend_training(trained)
    trained.save_pretrained(tmp_path / "adapter")
    theirs = logits_of(PeftModel.from_pretrained(load(folder), tmp_path / "adapter").eval())
    assert relative_error(theirs, logits_of(load(folder))) > 20 * TOLERANCE
    for batch in (1, 256):
        ours = engine.logits_of_ids(folder, IDS, "--adapter", tmp_path / "adapter", "--batch", batch)
        assert error_of(ours, theirs) < TOLERANCE / 10


def test_smollm2_in_each_cache_and_with_int8_activations(engine, smol):
    ids = transformers.AutoTokenizer.from_pretrained(smol).encode(TEXT)
    theirs = logits_of(load(smol), ids)
    assert error_of(engine.logits_of_ids(smol, ids), theirs) < TOLERANCE
    for bound, flags in {3e-3: "--cache f16", 0.2: "--cache e4m3", 0.1: "--format gptq8 --activations int8"}.items():
        assert bound / 100 < relative_error(engine.logits_of_ids(smol, ids, *flags.split()), theirs) < bound


def test_smollm2_answers_as_in_transformers(engine, smol):
    tokenizer = transformers.AutoTokenizer.from_pretrained(smol)
    asked = tokenizer("<|im_start|>user\nWhat is 2 + 2?<|im_end|>\n<|im_start|>assistant\n", return_tensors="pt")
    theirs = load(smol).generate(**asked, max_new_tokens=20, do_sample=False)[0, asked.input_ids.shape[1] :]
    ours = engine.run("generate", smol, "--ask", "What is 2 + 2?", "--tokens", 20, "--temperature", 0)
    assert ours.decode() == tokenizer.decode(theirs, skip_special_tokens=True) + "\n"


@pytest.mark.parametrize("ignore_merges", [False, True])
def test_tokenizers_that_normalize_split_and_add_a_first_token(engine, tmp_path, ignore_merges):
    """GPT-2's vocabulary, in the kind of pipeline that Qwen3, Llama 3 and gpt-oss have."""
    file = Path(snapshot_download("openai-community/gpt2", allow_patterns=["tokenizer.json"])) / "tokenizer.json"
    made = tokenizers.Tokenizer.from_file(str(file))
    words = tokenizers.Regex(r"(?i:'s|'ll)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+|\s+(?!\S)")
    steps = tokenizers.pre_tokenizers
    made.normalizer = tokenizers.normalizers.NFC()
    made.pre_tokenizer = steps.Sequence([steps.Split(words, "isolated"), steps.ByteLevel(False, use_regex=False)])
    made.post_processor = tokenizers.processors.TemplateProcessing("<|endoftext|> $A", None, [("<|endoftext|>", 50256)])
    made.model.ignore_merges = ignore_merges
    made.save(str(tmp_path / "tokenizer.json"))
    for text in [*SAMPLES[:-1], random_text(2)[:3000]]:
        assert engine.tokens(tmp_path, text) == made.encode(text).ids, text[:80]


def test_smollm2s_tokens_are_the_same_and_a_byte_that_it_would_drop_is_refused(engine, smol):
    made = tokenizers.Tokenizer.from_file(str(smol / "tokenizer.json"))
    for text in [TEXT, *SAMPLES[:3], SAMPLES[4], "3.14159 1,000,000 ½ Ⅻ ٣٤٥ x²  7"]:
        assert engine.tokens(smol, text) == made.encode(text).ids, text[:80]
    with pytest.raises(subprocess.CalledProcessError):
        engine.tokens(smol, "a\x04b")
