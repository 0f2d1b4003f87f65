# shellcheck shell=bash
# What bootstrap.sh and .ci/run need to know about the machine: which packages it lacks, and how many jobs it can take.

say() { printf 'scant: %s\n' "$*" >&2; }
die() {
  say "$@"
  exit 1
}

has_command() { command -v "$1" >/dev/null 2>&1; }

# Prints the folder that has this header.
include_dir_of() {
  local prefixes prefix
  IFS=: read -r -a prefixes <<<"${CMAKE_PREFIX_PATH:-/usr}:/usr:/usr/local:/opt/homebrew"
  for prefix in "${prefixes[@]}"; do
    [[ -e $prefix/include/$1 ]] && echo "$prefix/include" && return 0
  done
  return 1
}

has_header() { include_dir_of "$1" >/dev/null; }

has_debian_package() { [[ $(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null) == installed ]]; }

# Whether the machine has what this Debian package gives, from whatever source.
provides() {
  case $1 in
    g++) has_command "${CXX:-c++}" || has_command g++ || has_command clang++ ;;
    clang) has_command clang++ ;;
    ninja-build) has_command ninja ;;
    qemu-user) has_command qemu-x86_64 ;;
    nlohmann-json3-dev) has_header nlohmann/json.hpp ;;
    libpcre2-dev) has_header pcre2.h ;;
    libgtest-dev) has_header gtest/gtest.h ;;
    libgmock-dev) has_header gmock/gmock.h ;;
    libbenchmark-dev) has_header benchmark/benchmark.h ;;
    ca-certificates) ! has_command dpkg-query || has_debian_package "$1" ;;
    *) has_command "$1" || has_debian_package "$1" ;;
  esac
}

# Installs those of the named Debian packages that are missing. Where it cannot, it says what to install and fails.
install_missing() {
  local package missing=() apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=120)
  for package; do
    provides "$package" || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0

  if ! has_command apt-get; then
    say "please install your system's equivalents of these Debian packages: ${missing[*]}"
    say "(for a library in a place of its own, set CMAKE_PREFIX_PATH)"
    return 1
  fi
  if ((EUID != 0)); then
    if ! has_command sudo; then
      say "there is no sudo here; please run as root: apt-get update && apt-get install ${missing[*]}"
      return 1
    fi
    apt=(sudo "${apt[@]}")
  fi
  say "installing with apt-get: ${missing[*]}"
  # One unreachable third-party source fails the update, but need not fail the install.
  "${apt[@]}" update || say "apt-get update failed; trying the package lists at hand"
  "${apt[@]}" install -y -o Dpkg::Use-Pty=0 --no-install-recommends "${missing[@]}" >/dev/null && return 0
  say "could not install: ${missing[*]}"
  return 1
}

# cache_entry BUILD_DIR NAME
cache_entry() { sed -n "s/^$2:[A-Z]*=//p" "$1/CMakeCache.txt" 2>/dev/null || true; }

# One job for each core, but no more than leaves 1.5 GiB to each.
job_count() {
  local jobs kib limit
  jobs=$(env -u OMP_NUM_THREADS nproc 2>/dev/null || getconf _NPROCESSORS_ONLN 2>/dev/null || echo 1)
  kib=$(sed -n 's/^MemAvailable: *\([0-9]*\) kB/\1/p' /proc/meminfo 2>/dev/null || true)
  limit=$(cat /sys/fs/cgroup/memory.max 2>/dev/null || true) # a container's
  if [[ -n $kib ]]; then
    if [[ $limit =~ ^[0-9]+$ ]] && ((limit / 1024 < kib)); then kib=$((limit / 1024)); fi
    if ((kib / 1572864 < jobs)); then jobs=$((kib / 1572864)); fi
  fi
  echo "${CMAKE_BUILD_PARALLEL_LEVEL:-$((jobs > 0 ? jobs : 1))}"
}
