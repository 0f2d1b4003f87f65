#!/usr/bin/env bash
# The conformance cases under qemu, on CPUs unlike this one. `.ci/other_cpus.sh CPU...` runs some of them.
#   aarch64   the NEON kernels, cross-compiled; and a few cases with the dot product, i8mm and BF16
#   Haswell   AVX2 and no more
#   Nehalem   no AVX
# The last two use build/release, which must be configured.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
# shellcheck source=cmake/host.sh
source cmake/host.sh
# shellcheck source=cmake/cases.sh
source cmake/cases.sh

cpus=(aarch64 Haswell Nehalem)
jobs=$(job_count)

# check_cases CPU ISA COMMAND..., for the cases in `cases`. No --isa is given, so the program must find ISA itself.
check_cases() {
  local cpu=$1 isa=$2 wrapper=build/other_cpus/$1.sh said
  mkdir -p build/other_cpus
  printf '#!/usr/bin/env bash\nexec %s"$@"\n' "$(printf '%q ' "${@:3}")" >"$wrapper"
  chmod +x "$wrapper"

  said=$("$wrapper" ../shared/cases/matmul/mm_nvfp4.safetensors build/other_cpus/written.safetensors)
  [[ $said == *"\"cpu $isa"* ]] || die "$cpu should take the $isa kernels, but said: $said"

  printf '%s\0' "${cases[@]}" | xargs -0 -n $(((${#cases[@]} + jobs - 1) / jobs)) -P "$jobs" \
    bash -c 'python3 ../shared/tools/check_cases.py "$@" -- --threads 3' check "$wrapper" | sed "s/^/$cpu: /"
}

check_aarch64() {
  install_missing g++-aarch64-linux-gnu ninja-build cmake nlohmann-json3-dev
  # qemu starts a static program sooner.
  cmake -S . -B build/aarch64 -G Ninja --toolchain cmake/aarch64-linux-gnu.cmake --log-level=WARNING \
    -DCMAKE_BUILD_TYPE=Release -DCMAKE_EXE_LINKER_FLAGS=-static -DSCANT_WERROR=ON -DSCANT_BUILD_TESTS=OFF \
    -DSCANT_BUILD_EXAMPLES=OFF -DSCANT_CUDA=OFF -DSCANT_PCRE2=OFF >/dev/null
  cmake --build build/aarch64 --target scant_replay scant_check_isas --parallel "$jobs"
  echo "skipped: lora/load_peft_patterns, since this build has no PCRE2"
  mapfile -t cases < <(printf '%s\n' "${cases[@]}" | grep -v /load_peft_patterns.safetensors)
  # A Cortex-A72 stops at Armv8.0, so a later instruction would fault.
  check_cases aarch64 neon qemu-aarch64 -cpu cortex-a72 "$PWD/build/aarch64/scant_replay"

  # A Neoverse N1 has the dot product and no more.
  cases=(../shared/cases/matmul/mm_{mxfp4,nvfp4}.safetensors ../shared/cases/gptq/matmul_p_{3,7,8}bit.safetensors)
  check_cases neoverse-n1 neon_dot qemu-aarch64 -cpu neoverse-n1 "$PWD/build/aarch64/scant_replay"
  cases+=(../shared/cases/attention/{sla_default,sparse_ragged_d128}.safetensors)
  cases+=(../shared/cases/lora/fuse_bf16_index.safetensors)
  check_cases max neon_bf16 qemu-aarch64 -cpu max "$PWD/build/aarch64/scant_replay"

  # No case asks for int8 activations, so this program compares every kernel of each ISA with the reference.
  local kernel ran
  ran=$(qemu-aarch64 -cpu max build/aarch64/scant_check_isas)
  for kernel in "neon_dot.*int8 tiles, sdot" "neon_dot.*strips, sdot" "neon_i8mm.*i8mm" "neon_bf16.*bf16 tiles"; do
    grep -q "^$kernel" <<<"$ran" || die "no kernel that ran matches \"$kernel\": $ran"
  done
}

# check_x86 CPU ISA
check_x86() {
  if [[ $(uname -m) != x86_64 ]]; then
    echo "skipped: $1, since this is not an x86-64 machine"
    return
  fi
  [[ -f build/release/CMakeCache.txt ]] || die "there is no build/release; run cmake --preset release first"
  cmake --build build/release --target scant_replay_cpu --parallel "$jobs"
  # Without check=off, qemu warns of each system feature that it lacks.
  check_cases "$1" "$2" qemu-x86_64 -cpu "$1,check=off" "$PWD/build/release/scant_replay_cpu"
}

(($# > 0)) || set -- "${cpus[@]}"
for cpu; do
  [[ " ${cpus[*]} " == *" $cpu "* ]] || die "usage: .ci/other_cpus.sh [CPU...], where the CPUs are: ${cpus[*]}"
done
if ! has_cases ../shared; then
  echo "skipped: there is no ../shared/cases"
  exit 0
fi
install_missing python3 qemu-user
for cpu; do
  cases=()
  for area in "${case_areas[@]}"; do cases+=("../shared/cases/$area"/*.safetensors); done
  case $cpu in
    aarch64) check_aarch64 ;;
    Haswell) check_x86 Haswell avx2 ;;
    Nehalem) check_x86 Nehalem scalar ;;
  esac
done
