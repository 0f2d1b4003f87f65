#!/usr/bin/env bash
# From a fresh clone to a running demo, test suite or GPU report.
[ -n "${BASH_VERSION:-}" ] || exec bash "$0" "$@"
set -euo pipefail

root=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")/.." && pwd)
# shellcheck source=cmake/host.sh
source "$root/cmake/host.sh"
# shellcheck source=cmake/cases.sh
source "$root/cmake/cases.sh"

model=HuggingFaceTB/SmolLM2-135M-Instruct
model_dir=${XDG_CACHE_HOME:-${HOME:-$root/build}/.cache}/scant/$model
build_packages=(g++ make cmake nlohmann-json3-dev)

usage() {
  cat <<END
usage: cmake/bootstrap.sh demo [FILE.safetensors]
       cmake/bootstrap.sh test
       cmake/bootstrap.sh gpu [FOLDER]
       cmake/bootstrap.sh gpu-folder FOLDER [CASES]

  demo        quantizes a model's matrices to each format, multiplies by them and prints size, error and speed.
              With no FILE it fetches $model (259 MiB) once, and ends by asking it
              a question. With no network it uses generated weights.
  test        builds the test suite and runs it.
  gpu         tests and times the CUDA back end on this machine's card, and writes build/gpu/report.md.
              With FOLDER it takes its dependencies and cases from there, and needs no network.
  gpu-folder  fills such a folder. CASES holds conformance cases: cases/ and tools/check_cases.py.

They build under build/. On Debian and Ubuntu they install what is missing, except CUDA; elsewhere they name it.

environment:
  HF_ENDPOINT                 a mirror of https://huggingface.co
  XDG_CACHE_HOME              the model is kept in its scant/ folder (default: ~/.cache)
  CMAKE_BUILD_PARALLEL_LEVEL  the number of jobs (default: what cores and memory allow)
  SCANT_GPU_DIR               where gpu builds and writes (default: build/gpu)
  SCANT_GPU_PATIENCE          multiplies the time limits of the cases, sanitizers and benchmark (default: 1)
  SCANT_CASES                 the CASES for gpu (default: FOLDER)
END
}

usage_error() {
  say "$@"
  usage >&2
  exit 2
}

# A file gets its name only once it is whole, so an interrupted download is never taken for it.
fetch_model() {
  local endpoint=${HF_ENDPOINT:-https://huggingface.co} name at
  for name in config.json tokenizer.json model.safetensors; do
    [[ -s $model_dir/$name ]] && continue
    partial=$model_dir/$name.$$.part
    trap 'rm -f "$partial"' EXIT
    say "fetching $name into $model_dir"
    curl --fail --location --show-error --silent --create-dirs --connect-timeout 5 --speed-limit 1024 --speed-time 20 \
      --output "$partial" "${endpoint%/}/$model/resolve/main/$name" || return 1
    # A login page also comes with status 200. A safetensors header opens at byte 8.
    [[ $name == *.json ]] && at=0 || at=8
    if [[ $(od -An -j$at -N1 -c "$partial" 2>/dev/null) != *'{' ]]; then
      say "the server's answer is not the model's $name"
      return 1
    fi
    mv -f "$partial" "$model_dir/$name"
  done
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
  local dir=$root/build/demo options=(-DSCANT_BUILD_TESTS=OFF -DSCANT_CUDA=OFF) question='Why is the sky blue?'
  if (($# == 1)); then
    build "$dir" scant_demo "${options[@]}"
    exec "$dir/examples/scant_demo" "$1"
  fi
  install_missing libpcre2-dev curl ca-certificates || say "the demo's last part needs PCRE2 and curl"
  fetch_model &
  build "$dir" scant_demos "${options[@]}"
  if ! wait $!; then
    say "could not fetch $model (no network?), so the demo uses generated weights"
    exec "$dir/examples/scant_demo"
  fi
  "$dir/examples/scant_demo" "$model_dir/model.safetensors"
  [[ -x $dir/examples/llm/scant_llm ]] || return 0
  printf '\n%s, with 5-bit weights: %s\n\n' "$model" "$question"
  "$dir/examples/llm/scant_llm" generate "$model_dir" --ask "$question" --format gptq5 --temperature 0 --tokens 160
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

# step NAME SECONDS COMMAND...: leaves the output in NAME.log and a section of the report in NAME.md. 0 is no limit.
step() {
  local log=$logs/$1.log started=$SECONDS status=0 verdict=failed lines=200
  timeout --kill-after=5 $(($2 * patience)) "${@:3}" >"$log" 2>&1 </dev/null || status=$?
  case $status:$1 in
    0:*) verdict=passed lines=10 ;;
    77:*) verdict=skipped ;;
    124:*check | 124:benchmark) verdict=incomplete lines=10 ;; # these show something even if they do not finish
    *:*check) grep -qE '^=+ .*(not supported|[Ff]ailed to initialize)' "$log" && verdict=skipped ;;
  esac
  if grep -qE '^=+ +(Invalid |Barrier error|(Error|Warning): .*([Rr]ace|hazard))|\[  FAILED  \]|\*\*failed\*\*' "$log"; then
    verdict=failed lines=200
  fi
  say "$1: $verdict"
  printf '\n## %s: %s\n\nExit status %d after %d s.\n\n~~~~text\n%s\n~~~~\n' \
    "$1" "$verdict" $status $((SECONDS - started)) "$(tail -n $lines "$log")" >"$logs/$1.md"
  [[ $verdict == passed ]]
}

# shellcheck disable=SC2016 # the inner shell expands it
skip() { step "$1" 0 bash -c 'echo "$0"; exit 77' "$2"; }

card_programs=(scant_{cuda,ops,quant,gptq,matmul,experts,lora,attention}_test)

# A step that fails does not stop the later ones.
run_on_card() {
  local cases=${SCANT_CASES:-$folder} sanitizer tool
  step tests 0 ctest --test-dir "$dir" --label-regex '^gpu$' --no-tests=error --output-on-failure --parallel 4
  if has_cases "$cases"; then
    # Each case starts the driver anew, which can take seconds, so four run at a time.
    find "${case_areas[@]/#/$cases/cases/}" -name '*.safetensors' -print0 >"$logs/cases"
    # shellcheck disable=SC2016 # the inner shell expands it
    step conformance 90 xargs -0 -a "$logs/cases" -n 5 -P 4 \
      bash -c 'python3 "$0" "$@" -- --backend cuda' "$cases/tools/check_cases.py" "$dir/scant_replay"
  else
    skip conformance "neither FOLDER nor SCANT_CASES has conformance cases"
  fi
  sanitizer=$(PATH=$(cache_entry "$dir" CUDAToolkit_BIN_DIR):$PATH command -v compute-sanitizer)
  for tool in memcheck racecheck synccheck; do
    [[ -n $sanitizer ]] || skip $tool "compute-sanitizer was not found" || continue
    # Some tests make a CUDA call fail on purpose. cuBLASLt's buffers are ours to get right, but its barriers are not.
    local options=(--tool "$tool" --error-exitcode 9 --report-api-errors no --print-limit 20) filter='*/hardware'
    # FarRows is about addresses, and takes 4 GiB in each process.
    [[ $tool == memcheck ]] || options+=(--kernel-name kns=scant) filter+='-*/FarRows.*'
    # Shuffled, so that a run which reaches its limit has not always seen the same suites.
    step $tool 105 xargs -a <(shuf -e "${card_programs[@]}") -I '{}' \
      "$sanitizer" "${options[@]}" "$dir/tests/{}" "--gtest_filter=$filter" --gtest_shuffle &
  done
  wait
  # Without PyTorch the file stays empty, and its rows are left out.
  timeout $((45 * patience)) python3 "$root/bench/gpu/torch_peers.py" >"$logs/peers" 2>"$logs/peers.log"
  step benchmark 180 "$dir/bench/gpu/scant_gpu_bench" --peers "$logs/peers"
}

build_and_run_on_card() {
  step configure 0 env -u CUDAARCHS cmake -S "$root" -B "$dir" -DCMAKE_BUILD_TYPE=Release -DSCANT_BUILD_TESTS=ON \
    -DSCANT_BUILD_EXAMPLES=OFF "-DSCANT_DEPENDENCIES=$folder" -UCMAKE_CUDA_ARCHITECTURES || return
  if grep -q 'there is no scant::cuda' "$logs/configure.log"; then
    skip build "$(grep 'there is no scant::cuda' "$logs/configure.log")"
    return
  fi
  step build 0 cmake --build "$dir" --parallel "$(job_count)" \
    --target "${card_programs[@]}" scant_emulator_test scant_replay scant_gpu_bench &&
    step card 15 "$dir/bench/gpu/scant_gpu_bench" --describe && run_on_card
}

run_gpu() {
  (($# <= 1)) || usage_error "gpu takes one folder at most"
  local dir=${SCANT_GPU_DIR:-$root/build/gpu} patience=${SCANT_GPU_PATIENCE:-1} folder=''
  local logs=$dir/logs
  [[ $patience =~ ^[1-9][0-9]*$ ]] || die "SCANT_GPU_PATIENCE is \"$patience\", but must be a whole number from 1 up"
  if (($# == 0)); then
    install_missing "${build_packages[@]}" libgtest-dev libgmock-dev python3
  else
    [[ -f $1/include/nlohmann/json.hpp ]] || die "$1 is not a folder that cmake/bootstrap.sh gpu-folder has filled"
    folder=$(realpath -- "$1")
  fi
  if [[ ! -f $dir/CMakeCache.txt ]] && has_command ninja; then export CMAKE_GENERATOR=Ninja; fi
  mkdir -p "$logs"
  rm -f "$logs"/*.{log,md} "$dir/report.md"
  say "building in $dir with $(job_count) job(s); the logs are in $logs"
  build_and_run_on_card || true
  {
    printf '# scant on a GPU\n\n~~~~text\n%s\n' "$(date -u '+%Y-%m-%d %H:%M UTC')"
    git -C "$root" describe --always --dirty
    nvidia-smi --query-gpu=name,memory.total,driver_version --format=csv,noheader
    "$(cache_entry "$dir" CMAKE_CUDA_COMPILER)" --version | grep release
    "$(cache_entry "$dir" CMAKE_CXX_COMPILER)" --version | head -n 1
    printf 'compiled for %s\n~~~~\n' "$(cache_entry "$dir" CMAKE_CUDA_ARCHITECTURES)"
    cat "$logs"/{configure,build,card,tests,conformance,{mem,race,sync}check,benchmark}.md
    [[ -f $logs/benchmark.log ]] && printf '\n## Timings\n\n' && cat "$logs/benchmark.log"
  } >"$dir/report.md" 2>/dev/null || true
  say "the report is $dir/report.md"
  ! grep -q '^## [a-z]*: failed$' "$dir/report.md"
}

fill_gpu_folder() {
  (($# == 1 || $# == 2)) || usage_error "gpu-folder takes the folder to fill, and perhaps that of the cases"
  local folder=$1 googletest=${SCANT_GOOGLETEST_SOURCES:-/usr/src/googletest} part
  (($# == 1)) || has_cases "$2" || die "$2 has no tools/check_cases.py and cases/"
  [[ -z $(ls -A "$folder" 2>/dev/null) ]] || die "$folder exists, and is not an empty folder"
  install_missing nlohmann-json3-dev
  [[ -d $googletest || -n ${SCANT_GOOGLETEST_SOURCES:-} ]] || install_missing googletest
  mkdir -p "$folder"/{include,googletest/{googletest,googlemock}}
  cp -RL "$(include_dir_of nlohmann/json.hpp)/nlohmann" "$folder/include/"
  for part in googletest googlemock; do cp -RL "$googletest/$part"/{include,src} "$folder/googletest/$part/"; done
  if (($# == 2)); then
    mkdir "$folder"/{tools,cases}
    cp -L "$2/tools/check_cases.py" "$folder/tools/"
    cp -RL "${case_areas[@]/#/$2/cases/}" "$folder/cases/"
  fi
  chmod -R u+w "$folder"
  say "filled $folder; take it along, for: cmake/bootstrap.sh gpu FOLDER"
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
  gpu) run_gpu "${@:2}" ;;
  gpu-folder) fill_gpu_folder "${@:2}" ;;
  '') usage_error "say what to run: demo, test, gpu or gpu-folder" ;;
  *) usage_error "there is no command \"$1\"" ;;
esac
