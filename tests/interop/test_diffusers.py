"""A small UNet's adapter, convolutions included, in each form that diffusers saves."""

import pytest
import torch
from adapter_models import adapted_layers, check_layers, pretend_training
from peft import LoraConfig, get_peft_model_state_dict
from safetensors.torch import save_file

diffusers = pytest.importorskip("diffusers")

UNEVEN = {"lora_alpha": 10, "rank_pattern": {"conv1": 2}, "alpha_pattern": {"to_k": 3}}


def save_for_a_pipeline(unet, folder):
    metadata = {"unet_lora_adapter_metadata": unet.peft_config["default"].to_dict()}
    diffusers.StableDiffusionPipeline.save_lora_weights(folder, get_peft_model_state_dict(unet), **metadata)


def save_for_the_model(unet, folder):
    unet.save_lora_adapter(folder)


def save_as_older_scripts_do(unet, folder):
    tensors = diffusers.utils.convert_state_dict_to_diffusers(get_peft_model_state_dict(unet))
    diffusers.StableDiffusionPipeline.save_lora_weights(folder, tensors)


def save_for_kohya(unet, folder):
    tensors = {"unet." + key: value for key, value in get_peft_model_state_dict(unet).items()}
    save_file(diffusers.utils.convert_state_dict_to_kohya(tensors), folder / "style.safetensors")


@pytest.mark.parametrize(
    ("save", "settings"),
    [
        (save_for_a_pipeline, {"use_dora": True, **UNEVEN}),
        (save_for_the_model, {"use_rslora": True, **UNEVEN}),
        (save_as_older_scripts_do, {"lora_alpha": 4}),
        (save_for_kohya, {"lora_alpha": 4}),
        (save_for_kohya, {"lora_alpha": 4, "use_dora": True}),
    ],
)
def test_a_saved_adapter_gives_its_layer_outputs(client, tmp_path, save, settings):
    unet = diffusers.UNet2DConditionModel(
        block_out_channels=[8],
        down_block_types=["CrossAttnDownBlock2D"],
        up_block_types=["CrossAttnUpBlock2D"],
        layers_per_block=1,
        norm_num_groups=4,
        attention_head_dim=2,
        cross_attention_dim=6,
    )
    unet.save_pretrained(tmp_path / "base")
    unet.add_adapter(LoraConfig(r=4, target_modules=["to_q", "to_k", "to_out.0", "conv1", "proj_in"], **settings))
    pretend_training(unet)
    (tmp_path / "adapter").mkdir()
    save(unet, tmp_path / "adapter")
    inputs = torch.randn(2, 4, 5, 5), 7, torch.randn(2, 3, 6)
    check_layers(client, tmp_path / "adapter", tmp_path / "base", adapted_layers(unet), lambda: unet(*inputs))
