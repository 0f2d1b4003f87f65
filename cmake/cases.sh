# shellcheck shell=bash
# The conformance cases. A folder that has them holds tools/check_cases.py and cases/AREA/*.safetensors.

case_areas=(matmul) # those that are finished

has_cases() { [[ -f $1/tools/check_cases.py && -d $1/cases ]]; }

# Sets the array case_check to the command that runs them; scant_replay's options may follow it.
# case_command FOLDER REPLAY
case_command() {
  # shellcheck disable=SC2034 # the caller reads it
  case_check=(python3 "$1/tools/check_cases.py" "$2" "${case_areas[@]/#/$1/cases/}" --)
}
