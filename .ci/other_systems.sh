#!/usr/bin/env bash
# Builds tests/other_systems with clang and libc++, and with MinGW-w64 and no PCRE2. It runs the second under Wine.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
# shellcheck source=cmake/host.sh
source cmake/host.sh

install_missing ninja-build cmake nlohmann-json3-dev libpcre2-dev clang libc++-dev libc++abi-dev \
  g++-mingw-w64-x86-64-posix wine wine64
root=$PWD/build/other_systems

# check NAME RUNNER PROGRAM CMAKE_OPTIONS...
check() {
  cmake -S tests/other_systems -B "$root/$1" -G Ninja --log-level=WARNING -DSCANT_CUDA=OFF "${@:4}" >/dev/null
  cmake --build "$root/$1"
  rm -rf "$root/$1/files"
  mkdir "$root/$1/files"
  (cd "$root/$1/files" && "$2" "../$3" | sed "s/^/$1: /")
  [[ -z $(find "$root/$1/files" -name '.scant-*') ]] || die "$1 left a temporary file"
}

check libc++ env rewrite -DCMAKE_CXX_COMPILER=clang++ '-DCMAKE_CXX_FLAGS=-stdlib=libc++ -O1' &

# Only this library, since the rest of its folder is for Linux.
mkdir -p "$root/include"
ln -sfn "$(include_dir_of nlohmann/json.hpp)/nlohmann" "$root/include/nlohmann"
export WINEPREFIX=$root/wine WINEDEBUG=-all WINEDLLOVERRIDES='mscoree,mshtml=' LC_ALL=C.UTF-8
check mingw wine rewrite.exe -DCMAKE_SYSTEM_NAME=Windows -DCMAKE_CXX_COMPILER=x86_64-w64-mingw32-g++-posix \
  -DCMAKE_CXX_FLAGS=-O1 -DCMAKE_EXE_LINKER_FLAGS=-static -DSCANT_PCRE2=OFF "-DJSON_INCLUDE_DIR=$root/include"
wait $!
