# Reads `cuobjdump -sass` for the architecture `sm`. Fails unless there are tiled kernels, each of them has tensor-core
# products, ldmatrix and cp.async, and no kernel uses local memory.
function complain(what) {
  print "sm_" sm ": " kernel " " what
  failed = 1
}

function end_kernel(  needed, i) {
  if (kernel ~ /tiled_kernel/) {
    ++tiled
    split("HMMA LDSM LDGSTS", needed)
    for (i in needed) if (!(needed[i] in seen)) complain("has no " needed[i])
  }
  if ("LDL" in seen || "STL" in seen) complain("uses local memory")
  split("", seen)
}

$1 == "Function" {
  end_kernel()
  kernel = $3
  ++kernels
  next
}

# An address, perhaps a predicate, then the opcode and its modifiers.
$1 ~ /^\/\*[0-9a-f]+\*\/$/ {
  opcode = $2 ~ /^@/ ? $3 : $2
  sub(/[.;].*/, "", opcode)
  seen[opcode]
}

END {
  end_kernel()
  print "sm_" sm ": " kernels + 0 " kernels, of which " tiled + 0 " are tiled"
  exit failed || !tiled
}
