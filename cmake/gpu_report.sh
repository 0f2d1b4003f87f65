# shellcheck shell=bash
# Runs the steps of gpu.sh, and turns what they leave in a folder into one Markdown report.
# Step NAME leaves NAME.log, and NAME.result with its verdict, seconds and a note, one on each line.

# record NAME passed|failed|skipped|incomplete NOTE [SECONDS]
record() {
  printf '%s\n' "$2" "${4:-0}" "${3//$'\n'/ }" >"${logs:?}/$1.result"
  say "$1: $2${3:+ ($3)}"
}

verdict_of() { head -n 1 "$logs/$1.result"; }

# Sets status, and seconds. timed_out then says whether the limit ended it.
# run_logged NAME LIMIT COMMAND...
run_logged() {
  local log=$logs/$1.log started=$SECONDS
  limit=$2
  shift 2
  status=0
  timeout --kill-after=5 "$limit" "$@" >"$log" 2>&1 </dev/null || status=$?
  seconds=$((SECONDS - started))
}

timed_out() { (((status == 124 || status == 137) && limit > 0 && seconds >= limit)); }

# How many lines of a step's log match.
count_in() { grep -cE "$2" "$logs/$1.log" || true; }

# The verdict on a GoogleTest program that run_logged has just run. Running out of time gets the verdict OVERTIME.
# judge_tests NAME OVERTIME
judge_tests() {
  local name=$1 passed failed skipped tally
  passed=$(count_in "$name" '^\[       OK \] ')
  failed=$(count_in "$name" '^\[  FAILED  \] .* ms\)$')
  skipped=$(count_in "$name" '^\[  SKIPPED \] .* ms\)$')
  tally="$passed passed, $failed failed, $skipped skipped"
  if timed_out; then
    record "$name" "$( ((failed == 0)) && echo "$2" || echo failed)" "stopped at the time limit: $tally" "$seconds"
  elif ((status != 0)); then
    record "$name" failed "exit status $status: $tally" "$seconds"
  elif ((passed > 0)); then
    record "$name" passed "$tally" "$seconds"
  elif ((skipped > 0)); then
    record "$name" skipped "$tally" "$seconds"
  else
    record "$name" failed "no test ran" "$seconds"
  fi
}

# A log without its passing tests and build progress. Where it is long, the start has the first error, and the end the
# totals or the test that never returned.
excerpt_of() {
  awk '
    /^\[ RUN / { if (running) kept[n++] = running; running = $0; next }
    /^\[       OK / { running = ""; next }
    /^\[-+\]|^\[[0-9]+\/[0-9]+\]|^\[ *[0-9]+%\]|^$/ { next }
    { if (running) kept[n++] = running; running = ""; kept[n++] = substr($0, 1, 400) }
    END {
      if (running) kept[n++] = running
      for (i = 0; i < n; ++i) {
        if (i < 120 || i >= n - 40) print kept[i]
        else if (i == 120) print "... " n - 160 " lines are left out ..."
      }
    }' "$logs/$1.log"
}

# The line of a command's output that has its version, or else the first.
said_by() {
  local said
  said=$("$@" 2>/dev/null) || said=''
  grep -m 1 -E 'release|^Version' <<<"$said" || head -n 1 <<<"${said:-not found}"
}

describe_machine() {
  echo "| | |"
  echo "|---|---|"
  echo "| Date | $(date -u '+%Y-%m-%d %H:%M UTC') |"
  echo "| Commit | $(said_by git -C "${root:?}" describe --always --dirty) |"
  echo "| Card | ${card:-none} |"
  echo "| Memory and driver | $(said_by nvidia-smi --query-gpu=memory.total,driver_version --format=csv,noheader) |"
  echo "| Compiled for | $(cached CMAKE_CUDA_ARCHITECTURES) |"
  echo "| nvcc | $(said_by "$(cached CMAKE_CUDA_COMPILER)" --version) |"
  echo "| Host compiler | $(said_by "$(cached CMAKE_CXX_COMPILER)" --version) |"
  echo "| CMake | $(said_by cmake --version) |"
  echo "| compute-sanitizer | $(said_by "$(find_sanitizer)" --version) |"
}

# write_report STEP...
write_report() {
  local step verdict seconds note
  printf '# scant on a GPU\n\n'
  describe_machine
  printf '\n## Steps\n\n| Step | Result | Seconds | |\n|---|---|---|---|\n'
  for step; do
    { read -r verdict && read -r seconds && read -r note; } <"$logs/$step.result"
    [[ $verdict != failed ]] || verdict='**failed**'
    echo "| $step | $verdict | $seconds | ${note//|/ } |"
  done
  printf '\nIn all, %d seconds.\n' $SECONDS
  for step; do
    [[ $(verdict_of "$step") == failed && $step != benchmark && -s $logs/$step.log ]] || continue
    printf '\n## Output of %s\n\n~~~~text\n%s\n~~~~\n' "$step" "$(excerpt_of "$step")"
  done
  if [[ -s $logs/benchmark.log ]]; then
    printf '\n## Timings\n\n'
    cat "$logs/benchmark.log"
  fi
}
