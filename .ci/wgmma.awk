# Reads `cuobjdump -sass` for sm_90a. Fails unless it has the attention kernels on wgmma, and their products overlap:
# where ptxas cannot keep a batch in flight it waits after each product, and says so only in a note.
function end_kernel() {
  if (kernel !~ /wgmma_kernel/) return
  ++kernels
  if (products >= 4 * waits && waits) return
  print "sm_90a: " kernel " has " products " HGMMA and " waits " waits, but a batch has at least 4 products"
  failed = 1
}

$1 == "Function" {
  end_kernel()
  kernel = $3
  products = waits = 0
}

/ HGMMA\./ { ++products }
/ WARPGROUP\.DEPBAR/ { ++waits }

END {
  end_kernel()
  print "sm_90a: " kernels + 0 " kernels on wgmma"
  exit failed || !kernels
}
