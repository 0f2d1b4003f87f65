#!/usr/bin/env bash
# From a fresh clone to a running demo, test suite or GPU report.
[ -n "${BASH_VERSION:-}" ] || exec bash "$0" "$@"
set -euo pipefail

root=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")/.." && pwd)
# shellcheck source=cmake/host.sh
source "$root/cmake/host.sh"

model=openai-community/gpt2
model_file=${XDG_CACHE_HOME:-${HOME:-$root/build}/.cache}/scant/$model/model.safetensors
build_packages=(g++ make cmake nlohmann-json3-dev)

usage() {
  cat <<END
usage: cmake/bootstrap.sh demo [FILE.safetensors]
       cmake/bootstrap.sh test
       cmake/bootstrap.sh gpu [FOLDER]
       cmake/bootstrap.sh gpu-folder FOLDER [CASES]

  demo        quantizes a model's matrices to each format, multiplies by them and prints size, error and speed.
              With no FILE it fetches $model (523 MiB) once, or else uses generated weights.
  test        builds the test suite and runs it.
  gpu         tests and times the CUDA back end on this machine's card, and writes build/gpu/report.md.
              With FOLDER it takes its dependencies and cases from there, and needs no network.
  gpu-folder  fills such a folder. CASES holds cases/ and tools/check_cases.py (default: ../shared).

They build under build/. On Debian and Ubuntu they install what is missing, except CUDA; elsewhere they name it.

environment:
  HF_ENDPOINT                 a mirror of https://huggingface.co
  XDG_CACHE_HOME              the model is kept in its scant/ folder (default: ~/.cache)
  CMAKE_BUILD_PARALLEL_LEVEL  the number of jobs (default: what cores and memory allow)
  SCANT_GPU_DIR               where gpu builds and writes (default: build/gpu)
  SCANT_GPU_PATIENCE          multiplies the time limit of each step of gpu (default: 1)
END
}

usage_error() {
  say "$@"
  usage >&2
  exit 2
}

# The file gets its name only once it is whole, so an interrupted download is never taken for the model.
fetch_model() {
  [[ -s $model_file ]] && return 0
  local endpoint=${HF_ENDPOINT:-https://huggingface.co} progress=--silent
  [[ -t 2 ]] && progress=--progress-bar
  install_missing curl ca-certificates && mkdir -p "$(dirname "$model_file")" || return 1
  partial=$model_file.$$.part
  trap 'rm -f "$partial"' EXIT
  say "fetching $model (523 MiB) into $model_file"
  curl --fail --location --show-error "$progress" --connect-timeout 5 --speed-limit 1024 --speed-time 20 \
    --output "$partial" "${endpoint%/}/$model/resolve/main/model.safetensors" || return 1
  # A login page also comes with status 200. A safetensors header opens at byte 8.
  if [[ $(od -An -j8 -N1 -c "$partial" 2>/dev/null) != *'{' ]]; then
    say "the server's answer is not a safetensors file"
    return 1
  fi
  mv -f "$partial" "$model_file"
}

# build DIR TARGET CONFIGURE_ARGUMENTS...
build() {
  local dir=$1 target=$2 jobs
  shift 2
  jobs=$(job_count)
  say "building in $dir with $jobs job(s)"
  cmake -S "$root" -B "$dir" --log-level=WARNING "$@" >/dev/null
  cmake --build "$dir" --target "$target" --parallel "$jobs"
}

run_demo() {
  (($# <= 1)) || usage_error "demo takes one file at most"
  (($# == 0)) || [[ -e $1 ]] || die "there is no file $1"
  install_missing "${build_packages[@]}"
  build "$root/build/demo" scant_demo -DSCANT_BUILD_TESTS=OFF -DSCANT_CUDA=OFF
  if (($# == 0)); then
    if fetch_model; then
      set -- "$model_file"
    else
      say "could not fetch $model (no network?), so the demo uses generated weights"
    fi
  fi
  "$root/build/demo/examples/scant_demo" "$@"
}

run_tests() {
  (($# == 0)) || usage_error "test takes no arguments"
  install_missing "${build_packages[@]}" libgtest-dev libgmock-dev
  install_missing libpcre2-dev || say "without PCRE2, the tests of patterns in configs are skipped"
  cd "$root"
  build "$root/build/release" scant_tests --preset release
  local report=$root/build/release/junit.xml status=0
  rm -f "$report"
  ctest --preset release --parallel "$(job_count)" --progress --output-junit "$report" || status=$?
  # CTest lists the skipped tests after its total, and a CPU that lacks an ISA skips hundreds.
  count() { grep -c "<testcase .* status=\"$1\"" "$report" || true; }
  [[ -f $report ]] && echo "tests: $(count run) passed, $(count fail) failed, $(count notrun) skipped"
  return $status
}

for argument; do
  if [[ $argument == -h || $argument == --help ]]; then
    usage
    exit 0
  fi
done
case ${1:-} in
  demo) run_demo "${@:2}" ;;
  test) run_tests "${@:2}" ;;
  gpu)
    (($# <= 2)) || usage_error "gpu takes one folder at most"
    exec bash "$root/cmake/gpu.sh" "${@:2}"
    ;;
  gpu-folder)
    (($# == 2 || $# == 3)) || usage_error "gpu-folder takes the folder to fill, and perhaps that of the cases"
    exec bash "$root/cmake/gpu_folder.sh" "${@:2}"
    ;;
  '') usage_error "say what to run: demo, test, gpu or gpu-folder" ;;
  *) usage_error "there is no command \"$1\"" ;;
esac
