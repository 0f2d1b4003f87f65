"""The safetensors package and scant read each other's files."""

import pytest
import torch
from harness import Results
from safetensors.torch import save_file

DTYPES = [
    torch.float32, torch.float16, torch.bfloat16, torch.float64, torch.float8_e4m3fn, torch.float8_e5m2,
    torch.float8_e8m0fnu, torch.uint8, torch.int8, torch.uint16, torch.int16, torch.uint32, torch.int32,
    torch.uint64, torch.int64, torch.bool,
]  # fmt: skip


def random_bits(dtype, *shape):
    top = 2 if dtype == torch.bool else 256
    count = torch.Size(shape).numel() * dtype.itemsize
    bits = torch.randint(0, top, (count,), dtype=torch.uint8, generator=torch.Generator().manual_seed(count))
    return bits.view(dtype).reshape(shape)


def same_bits(a, b):
    flat_a, flat_b = (t.contiguous().reshape(-1).view(torch.uint8) for t in (a, b))
    return a.dtype == b.dtype and a.shape == b.shape and torch.equal(flat_a, flat_b)


def copied(client, tmp_path, tensors, metadata=None):
    save_file(tensors, tmp_path / "theirs.safetensors", metadata)
    client.run("copy", tmp_path / "theirs.safetensors", tmp_path / "ours.safetensors")
    return Results.load(tmp_path / "ours.safetensors")


def test_every_dtype_goes_there_and_back(client, tmp_path):
    tensors = {str(dtype): random_bits(dtype, 3, 5) for dtype in DTYPES}
    back = copied(client, tmp_path, tensors)
    for name, tensor in tensors.items():
        assert same_bits(back.tensors[name], tensor), name
        assert same_bits(back.tensors[name + ".t"], tensor.T), name


@pytest.mark.parametrize("metadata", [None, {"format": "pt", "é\n": '"{\\☃'}])
def test_odd_shapes_names_and_metadata_go_there_and_back(client, tmp_path, metadata):
    tensors = {
        "scalar": torch.tensor(2.5),
        "empty": torch.zeros(0, 4, 2),
        'a "b"/é☃': random_bits(torch.float16, 2, 1, 3, 2, 2),
    }
    back = copied(client, tmp_path, tensors, metadata)
    assert back.metadata == (metadata or {})
    assert back.tensors.keys() == tensors.keys()
    assert all(same_bits(back.tensors[name], tensor) for name, tensor in tensors.items())


def test_f4_comes_as_its_bytes(client, tmp_path):
    codes = random_bits(torch.uint8, 3, 8)
    back = copied(client, tmp_path, {"codes": codes.view(torch.float4_e2m1fn_x2)})
    assert same_bits(back.tensors["codes"], codes)
