#!/usr/bin/env bash
# Builds scant_bench and runs it. Only the report goes to standard output.
#
#   bench/run.sh [--install-peers] [FLAG...]      --help lists the flags
#
# --install-peers puts PyTorch, and a ggml compiled for this CPU, into build/peers (several GiB, once).
# SCANT_BENCH_PYTHON names another Python that has them, and SCANT_BENCH_DIR another build directory.
# SCANT_BENCH_IK names a checkout of ik_llama.cpp, with its ggml built in build/.
# oneDNN is compared too if CMAKE_PREFIX_PATH leads to a build of it with OpenMP.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=${SCANT_BENCH_DIR:-$root/build/bench}
venv=$root/build/peers

if [[ ${1:-} == --install-peers ]]; then
  shift
  echo "Installing the peers into $venv" >&2
  python3 -m venv "$venv"
  # A prebuilt or cached wheel may lack this CPU's instructions or the repacked kernels, which would flatter us.
  CMAKE_ARGS="-DGGML_NATIVE=ON -DGGML_CPU_REPACK=ON" \
    "$venv/bin/python" -m pip install --no-cache-dir --no-binary llama-cpp-python llama-cpp-python torch >&2
fi

options=(-DSCANT_BUILD_BENCH=ON -DCMAKE_BUILD_TYPE=Release "-DSCANT_BENCH_IK=${SCANT_BENCH_IK:+$(realpath "$SCANT_BENCH_IK")}")
if [[ -n ${SCANT_BENCH_PYTHON:-} ]]; then
  options+=("-DSCANT_BENCH_PYTHON=$SCANT_BENCH_PYTHON")
elif [[ -x $venv/bin/python ]]; then
  options+=("-DSCANT_BENCH_PYTHON=$venv/bin/python")
fi

if ! cmake -S "$root" -B "$build" "${options[@]}" >&2; then
  echo "The benchmark needs CMake, Google Benchmark and nlohmann/json: apt-get install cmake libbenchmark-dev nlohmann-json3-dev" >&2
  exit 1
fi
cmake --build "$build" --target scant_bench --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" >&2
exec "$build/bench/scant_bench" "$@"
