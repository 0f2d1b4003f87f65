#!/usr/bin/env bash
# `bootstrap.sh gpu-folder FOLDER [CASES]`: gathers what `bootstrap.sh gpu FOLDER` needs where there is no network.
set -euo pipefail

root=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")/.." && pwd)
# shellcheck source=cmake/host.sh
source "$root/cmake/host.sh"
# shellcheck source=cmake/cases.sh
source "$root/cmake/cases.sh"

folder=$1
cases=${2:-$root/../shared}
googletest=${SCANT_GOOGLETEST_SOURCES:-/usr/src/googletest}

(($# == 1)) || has_cases "$cases" || die "$cases has no tools/check_cases.py and cases/"
[[ ! -e $folder || (-d $folder && -z $(ls -A "$folder")) ]] || die "$folder exists, and is not an empty folder"
install_missing nlohmann-json3-dev
[[ -d $googletest || -n ${SCANT_GOOGLETEST_SOURCES:-} ]] || install_missing googletest
[[ -f $googletest/googlemock/src/gmock-all.cc ]] ||
  die "$googletest does not hold GoogleTest's sources; set SCANT_GOOGLETEST_SOURCES to a checkout"

mkdir -p "$folder/include" "$folder"/googletest/{googletest,googlemock}
cp -RL "$(include_dir_of nlohmann/json.hpp)/nlohmann" "$folder/include/"
for part in googletest googlemock; do
  cp -RL "$googletest/$part"/{include,src} "$folder/googletest/$part/"
done

if has_cases "$cases"; then
  mkdir "$folder/tools" "$folder/cases"
  cp -L "$cases/tools/check_cases.py" "$folder/tools/"
  cp -RL "${case_areas[@]/#/$cases/cases/}" "$folder/cases/"
else
  say "there are no conformance cases in $cases, so that step will be skipped"
fi
chmod -R u+w "$folder"
say "filled $folder ($(du -sh "$folder" | cut -f1)); take it along, for: cmake/bootstrap.sh gpu FOLDER"
