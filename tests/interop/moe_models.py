"""Tiny versions of transformers' models with experts, and a comparison of their experts with scant's."""

import re
from pathlib import Path

import torch
import transformers
from harness import Results, relative_error
from safetensors import safe_open
from transformers.models.auto.configuration_auto import CONFIG_MAPPING_NAMES, model_type_to_module_name
from transformers.models.auto.modeling_auto import MODEL_MAPPING_NAMES

EXPERTS = 4
# The first pattern that matches a size's name gives its new value.
SIZES = {
    r"(num|n|moe_num)_(local_|routed_)?experts": EXPERTS,
    r"num_experts_per_tok(en)?|top_k_experts|moe_(k|top_?k)": 1,
    r"n_group|topk_group": 1,
    r".*(intermediate|ffn_hidden|ffn)_(size|dim).*": 32,
    r"hidden_size|d_model": 96,
    r"q_lora_rank": 32,
    r".*vocab_size.*": 64,
    r"(num|n)_(attention_|key_value_)?heads": 2,
    r"depth|num_hidden_layers|num_layers": 4,
}
# What some configs need, since their defaults build no model or do not shrink.
SETTINGS = {
    "deepseek_ocr2": {"text_config": {"num_hidden_layers": 4, "mlp_layer_types": ["sparse"] * 4}},
    "dots1": {"n_shared_experts": 1, "n_routed_experts": EXPERTS},
    "dots3_note_text": {"num_hidden_layers": 4},
    "ernie4_5_vl_moe": {"text_config": {"head_dim": 128, "moe_intermediate_size": [32, 16], "num_hidden_layers": 4}},
    "granitemoehybrid": {"mamba_n_heads": 2, "hidden_size": 96},
    "hunyuan_v1_moe": {"head_dim": 48},
    "kolibri1_1": {"num_hidden_layers": 4, "index_num_heads": 1},
    "lfm2_moe": {"num_hidden_layers": 4, "layer_types": ["conv"] * 4},
    "llama4_text": {"num_hidden_layers": 4},
    "mistral_large4_text": {"num_hidden_layers": 4},
    "qwen4_exp_text": {"num_hidden_layers": 4, "layer_types": ["linear_attention"] * 4},
}


def model_types() -> list[str]:
    """For each folder of transformers that defines experts, the type of its language model."""
    found = {}
    for name in sorted(CONFIG_MAPPING_NAMES.keys() & MODEL_MAPPING_NAMES.keys()):
        folder = model_type_to_module_name(name)
        source = Path(transformers.__file__).parent / "models" / folder / f"modeling_{folder}.py"
        defines = source.exists() and re.search(
            r"@use_experts_implementation|class Llama4TextExperts", source.read_text()
        )
        if defines and (name == folder or name.endswith("_text")):
            found[folder] = name
    return list(found.values())


def shrink(config: transformers.PreTrainedConfig) -> None:
    layers = getattr(config, "num_hidden_layers", None)
    for key, value in list(vars(config).items()):
        size = next((size for pattern, size in SIZES.items() if re.fullmatch(pattern, key)), None)
        if isinstance(value, transformers.PreTrainedConfig):
            shrink(value)
        elif key.endswith("token_id"):
            vars(config)[key] = 0
        elif size is not None and (type(value) is int or (value is None and re.search("expert|moe", key))):
            vars(config)[key] = size
        elif isinstance(value, list) and len(value) == layers:
            vars(config)[key] = value[-4:]
    vars(config).update({key: True for key in ["enable_moe_block"] if key in vars(config)})


def expert_modules(model: torch.nn.Module) -> list[torch.nn.Module]:
    stacked = {name: m for name, m in model.named_modules() if isinstance(getattr(m, "down_proj", None), torch.Tensor)}
    untied = {module.down_proj.data_ptr(): name for name, module in stacked.items() if "shared" not in name}
    return [stacked[name] for name in sorted(untied.values())]


def tiny_model(model_type: str, kind: type = transformers.AutoModel) -> transformers.PreTrainedModel:
    config = transformers.AutoConfig.for_model(model_type, **SETTINGS.get(model_type, {}))
    shrink(config)
    torch.manual_seed(0)
    model = kind.from_config(config).requires_grad_(False).eval()
    for module in expert_modules(model):
        for parameter in module.parameters():
            parameter.normal_(std=0.1)
    return model


def expert_prefixes(folder: Path) -> list[str]:
    """The modules that hold routed experts in the saved file."""
    with safe_open(folder / "model.safetensors", "pt") as file:
        names = file.keys()
        stacks = [name for name in names if len(file.get_slice(name).get_shape()) == 3]
    found = [re.fullmatch(r"(.*\.experts)\.0\..*", name) for name in names]
    found += [re.fullmatch(r"(.*)\.(down_projs?|w2_weight|fc2|output_linear)(\.weight)?", name) for name in stacks]
    return sorted({match[1] for match in found if match and "shared" not in match[1]})


def is_input_first(module: torch.nn.Module) -> bool:
    return getattr(module, "is_transposed", type(module).__name__ == "Llama4TextExperts")


def check_experts(ours: Results, prefix: str, module: torch.nn.Module, error: float = 0.0) -> None:
    """Compares the gate, up and down of each expert, and their biases."""
    order = ours.metadata[prefix]
    assert not order.startswith("refused"), order

    def halves(joined: torch.Tensor, interleaved: bool) -> list[torch.Tensor]:
        return [joined[::2], joined[1::2]] if interleaved else list(joined.chunk(2))

    for expert in range(len(module.down_proj)):
        for part, suffix in [("weight", ""), ("bias", "_bias")]:
            if getattr(module, "down_proj" + suffix, None) is None:
                continue
            first = "gate_up_proj" if hasattr(module, "gate_up_proj") else "up_proj"
            theirs = [getattr(module, name + suffix)[expert] for name in (first, "down_proj")]
            theirs = [each.t() if is_input_first(module) else each for each in theirs]
            if first == "gate_up_proj":
                theirs[:1] = halves(theirs[0], not getattr(module, "is_concatenated", True))
            roles = ["gate", "up", "down"] if order == "separate" else ["up", "down"]
            got = [ours.tensors[f"{prefix}.{role}.{expert}.{part}"] for role in roles]
            if order in ("gate_first", "interleaved"):
                got[:1] = halves(got[0], order == "interleaved")
            assert max(relative_error(a, b) for a, b in zip(got, theirs, strict=True)) <= error
