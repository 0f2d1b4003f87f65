# awk -f names.awk HEADER...: fails if a header defines a macro without the prefix SCANT_, or anything outside namespace
# scant. It reads the text, as clang-format lays it out, so it sees the code of every platform.

function complain(what) {
  print file ":" line ": " what
  failed = 1
}

function end_file() {
  if (depth != outer) complain("cannot tell where each namespace ends")
}

# An .inl file is included inside a namespace.
FNR == 1 {
  end_file()
  depth = outer = FILENAME ~ /\.inl$/ ? 1 : 0
}

{ file = FILENAME; line = FNR }

# pcre2.h and windows.h ask for their own, which pop_macro takes back.
/^#(define|undef) / && $2 !~ /^(SCANT_|(PCRE2_CODE_UNIT_WIDTH|NOMINMAX|WIN32_LEAN_AND_MEAN)$)/ {
  complain("a macro without the prefix: " $2)
}

continued || /^#/ {
  continued = /\\$/
  next
}

/^ *(\/\/|$)/ { next }

depth == 0 && !/^namespace scant( |::)/ { complain("outside namespace scant: " $0) }

/^(inline )?namespace [^}]*\{( *\/\/.*)?$/ {
  ++depth
  opened = NR
}

# A namespace of one line is closed without a comment.
/^\}  \/\/ namespace/ || ($0 == "}" && NR == opened + 2) { --depth }

END {
  end_file()
  exit failed
}
