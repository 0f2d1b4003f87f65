"""With GPT-2, scant_llm gives the tokens, logits, text and perplexity that transformers and PEFT do."""

import math
import random
import shutil
import unicodedata
import warnings
from pathlib import Path

import pytest
import torch
import transformers
from adapter_models import pretend_training
from engine import TEXT
from harness import relative_error
from huggingface_hub import snapshot_download
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import save_file

TOLERANCE = 1e-3
LINEAR = ["c_attn", "c_proj", "c_fc"]
ADAPTERS = {
    "plain": {},
    "rslora_with_patterns": {"use_rslora": True, "rank_pattern": {"c_fc": 2}, "alpha_pattern": {"mlp.c_proj": 3}},
    "dora": {"use_dora": True},
    "lora_bias": {"lora_bias": True},
    "all_biases_and_a_norm": {"bias": "all", "modules_to_save": ["ln_f"]},
    "tables": {"target_modules": ["wte", "wpe"]},
    "head": {"target_modules": ["lm_head"]},
    "tied_tables": {"target_modules": ["wte"], "ensure_weight_tying": True},
    "saved_head": {"modules_to_save": ["lm_head"]},
    "saved_table": {"modules_to_save": ["wte"]},
    "saved_tied_table": {"modules_to_save": ["wte"], "ensure_weight_tying": True},
}


def published(name: str) -> Path:
    files = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json", "vocab.json", "merges.txt"]
    return Path(snapshot_download(name, allow_patterns=files))


@pytest.fixture(scope="module")
def gpt2():
    return published("openai-community/gpt2")


@pytest.fixture(scope="module")
def tokenizer(gpt2):
    return transformers.AutoTokenizer.from_pretrained(gpt2)


def load(folder: Path):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()


def small_model(folder: Path, tokenizer, dtype=torch.float32, **settings) -> Path:
    """Random, and saved as today's transformers saves: in shards, and with merges as pairs."""
    torch.manual_seed(0)
    config = transformers.GPT2Config(**{"n_embd": 64, "n_head": 4, "n_layer": 2, "n_positions": 64} | settings)
    model = transformers.GPT2LMHeadModel(config)
    pretend_training(model)
    model.to(dtype).save_pretrained(folder, max_shard_size="5MB")
    tokenizer.save_pretrained(folder)
    return folder


def adapter_for(model, folder: Path, **settings):
    """The model with an adapter, as PEFT loads it from the folder."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # on fan_in_fan_out, tied tables and saved embeddings
        trained = get_peft_model(
            load(model), LoraConfig(**{"r": 4, "lora_alpha": 6, "target_modules": LINEAR} | settings)
        )
        pretend_training(trained)
        trained.save_pretrained(folder)
        return PeftModel.from_pretrained(load(model), folder).eval()


@torch.no_grad()
def logits_of(model, tokenizer) -> torch.Tensor:
    return model(torch.tensor([tokenizer.encode(TEXT)])).logits[0]


def error_of(ours: torch.Tensor, theirs: torch.Tensor) -> float:
    """That of the worst row. GPT-2's logits share a large offset that could hide an error, so it is also taken off."""
    centre = theirs.mean(1, keepdim=True)
    error = max(relative_error(a, b) for a, b in zip(ours - centre, theirs - centre, strict=True))
    print(f"error {relative_error(ours, theirs):.1e}, and in the worst centred row {error:.1e}")
    return max(error, relative_error(ours, theirs))


@pytest.mark.parametrize("name", ["openai-community/gpt2", "distilbert/distilgpt2"])
def test_published_logits_match_with_and_without_an_adapter(engine, tokenizer, tmp_path, name):
    folder = published(name)
    alone = logits_of(load(folder), tokenizer)
    for batch in (1, 20, 256):
        assert error_of(engine.logits(folder, "--batch", batch), alone) < TOLERANCE
    adapted = logits_of(adapter_for(folder, tmp_path), tokenizer)
    assert relative_error(adapted, alone) > 20 * TOLERANCE
    for batch in (1, 256):
        assert error_of(engine.logits(folder, "--adapter", tmp_path, "--batch", batch), adapted) < TOLERANCE
    assert error_of(engine.logits(folder, "--adapter", tmp_path, "--strength", 0), alone) < TOLERANCE


@pytest.mark.parametrize("name", ADAPTERS)
def test_each_kind_of_adapter(engine, tokenizer, tmp_path, name):
    folder = small_model(tmp_path / "model", tokenizer)
    theirs = logits_of(adapter_for(folder, tmp_path / "adapter", **ADAPTERS[name]), tokenizer)
    assert relative_error(theirs, logits_of(load(folder), tokenizer)) > 20 * TOLERANCE
    assert error_of(engine.logits(folder, "--adapter", tmp_path / "adapter"), theirs) < TOLERANCE


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_16_bit_model_with_its_own_head(engine, tokenizer, tmp_path, dtype):
    small_model(tmp_path, tokenizer, dtype, tie_word_embeddings=False, n_inner=72, layer_norm_epsilon=1e-2)
    assert error_of(engine.logits(tmp_path), logits_of(load(tmp_path), tokenizer)) < TOLERANCE


def test_a_stored_head_counts_though_the_config_ties_it(engine, tokenizer, tmp_path):
    small_model(tmp_path, tokenizer, tie_word_embeddings=False)
    theirs = logits_of(load(tmp_path), tokenizer)
    transformers.GPT2Config.from_pretrained(tmp_path, tie_word_embeddings=True).save_pretrained(tmp_path)
    assert torch.equal(logits_of(load(tmp_path), tokenizer), theirs)
    assert error_of(engine.logits(tmp_path), theirs) < TOLERANCE


@pytest.mark.parametrize("act_order", [False, True])
def test_a_gptq_checkpoint_runs_as_its_dequantized_weights_do(engine, tokenizer, tmp_path, act_order):
    model = load(small_model(tmp_path, tokenizer)).requires_grad_(False)
    tensors = {name: tensor for name, tensor in model.state_dict().items() if name != "lm_head.weight"}
    for name in [name for name, _ in model.named_modules() if name.rpartition(".")[2] in LINEAR]:
        weight = tensors.pop(f"{name}.weight")
        k, n = weight.shape
        groups = (torch.randperm(k) if act_order else torch.arange(k)) // 32
        codes, zeros = torch.randint(256, (k, n)), torch.randint(120, 136, (k // 32, n))
        scales = (torch.rand(k // 32, n) / 512).half()
        weight.copy_((codes - zeros[groups]) * scales[groups].float())
        tensors[f"{name}.qweight"] = codes.T.contiguous().byte().view(torch.int32).T.contiguous()
        tensors[f"{name}.qzeros"] = zeros.byte().view(torch.int32)
        tensors |= {f"{name}.scales": scales, f"{name}.g_idx": groups.int()}
    packed = tmp_path / "packed"
    model.config.quantization_config = {"quant_method": "gptq", "format": "gptq_v2", "bits": 8, "group_size": 32}
    model.config.save_pretrained(packed)
    shutil.copy(tmp_path / "tokenizer.json", packed)
    save_file(tensors, packed / "model.safetensors")
    assert error_of(engine.logits(packed), logits_of(model, tokenizer)) < TOLERANCE


def test_greedy_text_is_the_same(engine, gpt2, tokenizer):
    prompt = "Tokyo (東京) is"
    theirs = load(gpt2).generate(**tokenizer(prompt, return_tensors="pt"), max_new_tokens=24, do_sample=False)
    ours = engine.run("generate", gpt2, "--prompt", prompt, "--tokens", 24, "--temperature", 0)
    assert ours.decode() == tokenizer.decode(theirs[0], clean_up_tokenization_spaces=False) + "\n"


@torch.no_grad()
def test_perplexity_over_more_than_one_context(engine, tokenizer):
    folder = published("distilbert/distilgpt2")
    words = TEXT.split()
    text = " ".join(random.Random(0).choices(words, k=1000))
    ids = torch.tensor(tokenizer.encode(text))[:1101]
    assert len(ids) == 1101
    model = load(folder)
    logits = torch.cat([model(window[None]).logits[0] for window in ids[:-1].split(1024)])
    theirs = math.exp(torch.nn.functional.cross_entropy(logits, ids[1:]))
    table = engine.run("perplexity", folder, "--prompt", text, "--tokens", 1100).decode()
    assert float(table.splitlines()[-1].split()[2]) == pytest.approx(theirs, rel=1e-4)


SAMPLES = [
    "",
    "I'm sure they've said it's DON'T, and 'S or ''ll, but we'd re'read",
    "  two leading,   three inner and trailing  \t\n\n\r\n x \n",
    "no\u00a0break\u2003em\u3000wide\u0085next\u180e \u180e\u180evowel\u200bzero\u2028line\x1c \x1f\x0b\x0c\ufeffmark",
    "Größe, façade, naïve, e\u0301, Ελληνικά, русский, עברית, العربية, हिन्दी, ไทย, 한국어, 日本語のテキスト",
    "3.14159 1,000,000 ½ Ⅻ ٣٤٥ x² 👩\u200d👩\u200d👧 🇳🇴 \U0001d54f \U0010ffff",
    "a<|endoftext|>b  <|endoftext|> <|endoftext|><|endoftext|>\n<|endoftext| <|",
    "a" * 50_001 + " " * 20_000 + "=" * 30_000,
]


def random_text(seed: int) -> str:
    """Of characters that Unicode 3.2 had, since the two regex engines know different later versions."""
    choose = random.Random(seed)
    common = [*"ab 'sdt\n\t.1", "  ", "'ll", " the", "<|endoftext|>"]
    known = [c for c in map(chr, range(1, 0x20000)) if unicodedata.ucd_3_2_0.category(c) not in ("Cn", "Cs")]
    kinds = {}
    for letter in known:
        kinds.setdefault(unicodedata.category(letter), []).append(letter)
    pools = [common] * len(kinds) + list(kinds.values())
    return "".join(choose.choice(choose.choice(pools)) for _ in range(30_000))


def test_tokens_are_the_same(engine, gpt2, tokenizer):
    for text in [*SAMPLES, random_text(0), random_text(1)]:
        assert engine.tokens(gpt2, text) == tokenizer.encode(text), text[:80]


def test_added_tokens_are_found_longest_first(engine, gpt2, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(gpt2)
    tokenizer.add_tokens(["<sep>", "<sep>é", "ferry"])
    tokenizer.save_pretrained(tmp_path)
    text = "a <sep>é<sep> <sep>e ferryman"
    assert engine.tokens(tmp_path, text) == tokenizer.encode(text)
