# Reads `cuobjdump -sass` for the architecture `sm`. Fails unless there are tensor-core kernels, each of them has
# tensor-core products and cp.async, the scaled tiles and attention have ldmatrix, no kernel uses local memory, and the
# streaming kernel's loops keep their budgets. With `-v report=1` it prints each loop's count.
function complain(what) {
  print "sm_" sm ": " kernel " " what
  failed = 1
}

# The most instructions in which a warp may copy and multiply 32 x 128 weights, or 0 for no limit. They are for sm_90.
# A loop may pass one by 2%, since an edit elsewhere in a kernel can cost it a few instructions.
function budget(groups, in_f16) {
  if (sm + 0 != 90) return 0
  if (groups == 8) return kernel ~ /GptqRecordsILi[248]E/ || (kernel ~ /Fp4Records/ && !in_f16) ? 3.5 * 128 : 0
  if (groups != 1) return 0
  if (kernel ~ /GptqRecordsILi2E/) return 210
  if (kernel ~ /GptqRecordsILi3E/) return 290
  if (kernel ~ /GptqRecordsILi4E/) return 230
  if (kernel ~ /GptqRecordsILi8E/) return 320
  if (kernel ~ /Fp4Records/) return in_f16 ? 0 : 320
  return kernel ~ /Fp8Codes|Fp8SumScaled/ ? 420 : 0
}

# The length of the shortest path through a loop that takes all of its products and copies. A short ring takes a longer one.
function path_length(first, last,  i, to, cost, needed, here) {
  cost[first] = 0
  for (i = first; i <= last; ++i) {
    if (!(i in cost)) continue
    here = cost[i] + 1
    if (opcode[i] ~ /^(HMMA|LDGSTS)$/) {
      here -= 10000
      ++needed
    }
    if (i == last) return here + 10000 * needed
    to = i in target ? line_at[target[i]] : 0
    if (to > i && (!(to in cost) || here < cost[to])) cost[to] = here
    if ((!to || conditional[i]) && (!((i + 1) in cost) || here < cost[i + 1])) cost[i + 1] = here
  }
  return 10000
}

# The streaming loops are the innermost ones that have products. Of two in one type, the longer or the one that takes a
# step at a time is for groups of fewer than 128 inputs, and has no budget.
function check_loops(  last, first, i, products, loads, in_f16, done, count, shortest, groups, limit) {
  match(kernel, /ELi[1248]EEEv/)
  groups = substr(kernel, RSTART + 3, 1) + 0
  for (last = 1; last <= lines; ++last) {
    if (!(last in target) || (first = line_at[target[last]]) >= last || first <= done) continue
    products = loads = 0
    for (i = first; i <= last; ++i) {
      if (opcode[i] == "HMMA") in_f16 = !in_bf16[i]
      products += opcode[i] == "HMMA"
      loads += opcode[i] ~ /^(LDG|LD)$/
    }
    if (!products) continue
    done = last
    count = path_length(first, last)
    if (products == 16 * groups && (!(in_f16 in shortest) || count < shortest[in_f16])) shortest[in_f16] = count
    if (report) print count, "instructions,", products, (in_f16 ? "f16" : "bf16"), "products:", kernel
    if (loads) complain("has LDG in its loop")
  }
  if (!done) complain("has no loop with products")
  for (i in shortest) {
    limit = budget(groups, i + 0)
    budgets += limit != 0
    if (limit && shortest[i] > 1.02 * limit) complain("takes " shortest[i] " instructions in its loop, but may take " limit)
  }
}

function end_kernel(  needed, i) {
  if (kernel ~ /(gemm|stream|flash)_kernel/) {
    ++on_tensor_cores
    split(kernel ~ /ScaledGemm|flash_kernel/ ? "HMMA LDGSTS LDSM" : "HMMA LDGSTS", needed)
    for (i in needed) if (!(needed[i] in seen)) complain("has no " needed[i])
  }
  if (kernel ~ /stream_kernel/) check_loops()
  if ("LDL" in seen || "STL" in seen) complain("uses local memory")
  split("", seen)
  split("", target)
  lines = 0
}

$1 == "Function" {
  end_kernel()
  kernel = $3
  ++kernels
  next
}

# An address, perhaps a predicate, then the opcode and its modifiers. A branch ends with its target.
$1 ~ /^\/\*[0-9a-f]+\*\/$/ {
  name = $2 ~ /^@/ ? $3 : $2
  in_bf16[++lines] = name ~ /BF16/
  sub(/[.;].*/, "", name)
  seen[opcode[lines] = name]
  address = $1
  gsub(/^\/\*0*|\*\/$/, "", address)
  line_at[address] = lines
  if (name == "BRA" && match($0, /0x[0-9a-f]+ *;/)) {
    target[lines] = substr($0, RSTART + 2, RLENGTH - 2)
    gsub(/^0*|[ ;]/, "", target[lines])
    conditional[lines] = $0 ~ /@|,/
  }
}

END {
  end_kernel()
  print "sm_" sm ": " kernels + 0 " kernels, of which " on_tensor_cores + 0 " are the main tensor-core ones"
  # A renamed format would otherwise escape its budget.
  if (sm + 0 == 90 && budgets != 20) {
    print "sm_90: " budgets + 0 " loops have a budget, but 20 should"
    failed = 1
  }
  exit failed || !on_tensor_cores
}
