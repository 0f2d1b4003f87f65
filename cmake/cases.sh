# shellcheck shell=bash
# The conformance cases. A folder that has them holds tools/check_cases.py and cases/AREA/*.safetensors.

# shellcheck disable=SC2034 # the scripts that source this read it
case_areas=(matmul gptq lora attention layers kv_attention)

has_cases() { [[ -f $1/tools/check_cases.py && -d $1/cases ]]; }
