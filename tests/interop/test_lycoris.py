"""LoKr, LoHa and dora_scale as LyCORIS saves them give the outputs of the layers that it trained."""

import pytest
import torch
from adapter_models import IMAGES, SMALL_LAYERS, check_layers, pretend_training, small_network
from safetensors.torch import save_file

lycoris = pytest.importorskip("lycoris")

DORA_ON_OUTPUTS = {"dora_wd": True, "wd_on_output": True}
DORA_ON_INPUTS = {"dora_wd": True, "wd_on_output": False}


@pytest.mark.parametrize(
    ("algo", "settings", "key"),
    [
        ("lora", DORA_ON_OUTPUTS, "dora_scale"),
        ("lora", DORA_ON_INPUTS, "dora_scale"),
        ("lokr", {"full_matrix": True}, "lokr_w2"),
        ("lokr", {"decompose_both": True, "rs_lora": True}, "lokr_w1_a"),
        ("lokr", {"factor": 2, "use_tucker": True, **DORA_ON_OUTPUTS}, "lokr_t2"),
        ("lokr", DORA_ON_INPUTS, "lokr_w2_a"),
        ("loha", {}, "hada_w1_a"),
        ("loha", {"use_tucker": True, **DORA_ON_INPUTS}, "hada_t1"),
    ],
)
def test_a_saved_network_gives_its_layer_outputs(client, tmp_path, algo, settings, key):
    base = small_network()
    save_file(base.state_dict(), tmp_path / "base.safetensors")
    network = lycoris.create_lycoris(base, 1.0, linear_dim=2, linear_alpha=5, algo=algo, **settings)
    network.apply_to()
    pretend_training(network)
    network.save_weights(str(tmp_path / "style.safetensors"), torch.float32, {})
    tensors = network.state_dict()
    assert f"lycoris_conv2.{key}" in tensors
    if "dora_wd" in settings:
        assert tensors["lycoris_square.dora_scale"].shape == ((48, 1) if settings["wd_on_output"] else (1, 48))
    layers = {name: base.get_submodule(name) for name in SMALL_LAYERS}
    check_layers(client, tmp_path / "style.safetensors", tmp_path / "base.safetensors", layers, lambda: base(IMAGES))
