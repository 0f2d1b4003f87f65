"""Times PyTorch's fastest dense attention and its int4 matmul on device 0, as peers for scant_gpu_bench --peers.

Each line of the output has the work, its shape, the kernel's name and the median microseconds of a call.
"""

import argparse
import functools
import statistics
import sys
from collections.abc import Callable, Sequence

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

ROUNDS = 9
SKIPPED = 77
# These are the shapes of scant_gpu_bench. Attention's are those of Wan2.1-1.3B at 480p.
HEADS, LENGTH, HEAD_DIM = 12, 32760, 128
WEIGHTS = ((4096, 4096), (11008, 4096), (4096, 11008), (7168, 16384))
ROWS = (1, 16, 32, 64)
GROUP = 128


def median_us(calls: Sequence[Callable[[], object]]) -> float:
    """Of one call. They are replayed from a graph, as scant's are, so that Python's time does not count."""
    calls[0]()  # loads the kernel, which must not happen in a capture
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for call in calls:
            call()
    times: list[float] = []
    for _ in range(1 + ROUNDS):
        start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        graph.replay()
        stop.record()
        stop.synchronize()
        times.append(1e3 * start.elapsed_time(stop) / len(calls))
    return statistics.median(times[1:])  # the first replay uploads the graph


def time_attention() -> None:
    """One forward pass in bf16, with tensors stored as [1, length, heads, head size]."""
    q, k, v = torch.randn(3, 1, LENGTH, HEADS, HEAD_DIM, device="cuda", dtype=torch.bfloat16).transpose(2, 3)
    times: dict[str, float] = {}
    for backend in (SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION):
        try:
            with sdpa_kernel(backend):
                times[backend.name] = median_us([lambda: torch.nn.functional.scaled_dot_product_attention(q, k, v)])
        except RuntimeError as error:  # not every card and build has each of them
            print(f"skipped {backend.name}: {error}", file=sys.stderr)
    fastest = min(times, key=times.__getitem__)
    print(f"attention {HEADS}x{LENGTH}x{HEAD_DIM} {fastest} {times[fastest]:.2f}", flush=True)


def time_int4(n: int, k: int) -> None:
    """bf16 times 4-bit groups of 128. The weights rotate over as much memory as scant's."""
    cold_bytes = max(256 << 20, 4 * torch.cuda.get_device_properties(0).L2_cache_size)
    codes = torch.randint(256, (n, k // 2), device="cuda", dtype=torch.uint8)
    packed = torch._convert_weight_to_int4pack(codes, 8)
    scales_and_zeros = torch.randn(k // GROUP, n, 2, device="cuda", dtype=torch.bfloat16)
    copies = [(packed.clone(), scales_and_zeros.clone()) for _ in range(cold_bytes // codes.numel() + 1)]
    for m in ROWS:
        x = torch.randn(m, k, device="cuda", dtype=torch.bfloat16)
        lap = [functools.partial(torch._weight_int4pack_mm, x, w, GROUP, scales) for w, scales in copies]
        print(f"int4 {m}x{n}x{k} _weight_int4pack_mm {median_us(8 * lap):.2f}", flush=True)


def main() -> int:
    argparse.ArgumentParser(description=__doc__).parse_args()
    if not torch.cuda.is_available():
        print("skipped: PyTorch finds no CUDA device", file=sys.stderr)
        return SKIPPED
    with torch.inference_mode():
        time_attention()
        for n, k in WEIGHTS:
            time_int4(n, k)
    return 0


if __name__ == "__main__":
    sys.exit(main())
