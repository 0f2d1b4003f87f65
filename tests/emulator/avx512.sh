#!/usr/bin/env bash
# Runs a Linux x86-64 program on an emulated CPU with AVX-512. For developers; CI does not use it.
#
#   tests/emulator/avx512.sh [OPTIONS] PROGRAM [ARGS...]
#
#   --cpu skylake          AVX-512 F, BW, DQ and VL
#   --cpu icelake          those and VNNI
#   --cpu sapphire_rapids  those and BF16 (the default)
#   --timeout SECONDS      the limit on the whole emulation, in real time (default 600)
#   --env NAME=VALUE       set a variable for the program, which inherits none; repeatable
#   --in PATH              carry in a file or folder, to the same path; repeatable
#   --out FOLDER           carry out what the program leaves in FOLDER (slow: about 30 kB a second)
#   --verbose              show the kernel's messages and the instruction count
#
# The program and its shared libraries are carried in. It runs on one core with 1 GiB for memory and files,
# in a folder named like the current one, with no input and no network. Its stdout and stderr both come out
# on stdout. The exit status is the program's (128 + N for signal N, so 132 for an illegal instruction), or
# 124 after the time limit, or 125 if this script or the emulator failed.
#
# The emulator checks results, never speed: its clock is made up. Expect a few seconds to boot, then about
# 100 million scalar instructions or 5 million 512-bit FMAs a second. So choose small tests with
# --gtest_filter, and build them optimised and without sanitizers.
#
# It needs an x86-64 Debian host, 12 or later, with binutils and zstd. The first run downloads about 90 MB
# from the host's Debian mirror (Bochs, a kernel and BusyBox) and unpacks them in build/emulator. It installs
# nothing. Delete that folder to start afresh.
set -Eeuo pipefail
trap 'exit 125' ERR

here=$(dirname "$(realpath "$0")")
cache=$(realpath -m "$here/../../build/emulator")
suite=trixie  # the first Debian release whose Bochs has AVX512-BF16
memory_mib=1024
hertz=25000000  # a slow clock, so that a byte on a serial port takes few instructions
kernel_address=$((16 << 20))
initrd_address=$((96 << 20))

die() {
  echo "avx512.sh: $*" >&2
  exit 125
}

need() { command -v "$1" >/dev/null || die "$1 is missing: install Debian's $2 package"; }

# Prints its arguments quoted for the guest's shell.
quote() {
  local word
  for word; do printf "'%s' " "${word//\'/\'\\\'\'}"; done
}

# Bochs brings its own libraries, down to libc, since the host's may be older than it needs.
fetch_packages() {
  local apt=$work/apt keyring=/usr/share/keyrings/debian-archive-keyring.gpg mirror kernel package
  need apt-get apt
  [[ -f $keyring ]] || die "$keyring is missing: install Debian's debian-archive-keyring package"
  # shellcheck disable=SC2016  # apt expands this
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
  [[ -n $mirror ]] || die "apt knows no Debian mirror: run apt-get update"
  echo "avx512.sh: fetching Bochs and a kernel into $cache" >&2
  mkdir -p "$apt/lists/partial" "$apt/archives/partial" "$apt/none"
  echo "deb [arch=amd64 signed-by=$keyring] $mirror $suite main" >"$apt/sources.list"
  local private=(-qq -o "Dir::Etc::SourceList=$apt/sources.list" -o "Dir::Etc::SourceParts=$apt/none"
    -o "Dir::State=$apt" -o Dir::State::Status=/dev/null -o "Dir::Cache=$apt" -o "APT::Sandbox::User=$(id -un)")
  apt-get "${private[@]}" --error-on=any update
  apt-get "${private[@]}" --download-only --no-install-recommends install bochs bochs-term bochsbios vgabios
  kernel=$(apt-cache "${private[@]}" depends linux-image-cloud-amd64 | awk '/Depends: linux-image/ { print $2 }')
  (cd "$apt/archives" && apt-get "${private[@]}" download "$kernel" busybox-static)
  rm -rf "$cache/root"
  for package in "$apt"/archives/*.deb; do dpkg-deb -x "$package" "$cache/root"; done
  rm -rf "$cache/root/usr/lib/modules" "$cache"/root/usr/share/{doc,icons,locale,man}
}

# Leaves the kernel as it lies in memory, and its PVH entry point.
unpack_kernel() {
  local image=("$cache"/root/boot/vmlinuz-*) sectors offset size entry
  need zstd zstd
  # The x86 boot protocol's header says where the payload is; the payload's last 4 bytes are not zstd's.
  sectors=$(od -An -tu1 -j $((0x1f1)) -N1 "${image[0]}")
  read -r offset size < <(od -An -tu4 -j $((0x248)) -N8 "${image[0]}")
  dd if="${image[0]}" iflag=skip_bytes,count_bytes bs=1M skip=$(((sectors + 1) * 512 + offset)) \
    count=$((size - 4)) status=none | zstd -dq >"$work/vmlinux"
  objcopy -O binary "$work/vmlinux" "$cache/kernel"
  entry=$(LC_ALL=C readelf -nW "$work/vmlinux" |
    sed -nE 's/.*Xen.*(0x00000012|PHYS32_ENTRY).*data: (..) (..) (..) (..).*/0x\5\4\3\2/p')
  [[ -n $entry ]] || die "the kernel has no PVH entry point"
  echo "$entry" >"$cache/entry"
}

# Copies a file or folder to the same path in the guest.
carry() {
  local path
  path=$(realpath -s -- "$1")
  mkdir -p "$guest$(dirname "$path")"
  cp -RLT --remove-destination -- "$1" "$guest$path"
}

# The serial ports carry: 0 the kernel's messages, 1 the program's output, 2 the --out folder, 3 the status.
make_guest() {
  local path libraries=''
  mkdir -p "$guest"/{.emulator,dev,proc,sys,tmp} "$guest$PWD" "$guest$out"
  cp "$busybox" "$guest/.emulator/busybox"
  for path in "$program" "${inputs[@]}"; do carry "$path"; done
  while read -r path; do
    carry "$path"
    libraries+=${libraries:+:}$(dirname "$path")
  done < <(sed -nE 's|^\s*(.* => )?(/.*) \(0x.*|\2|p' <<<"$linked")
  cat >"$guest/init" <<EOF
#!/.emulator/busybox sh
export PATH=/.emulator
busybox mount -t proc proc /proc  # BusyBox finds its other commands through it
mount -t devtmpfs dev /dev; mount -t sysfs sys /sys
exec 3>/dev/ttyS1 4>/dev/ttyS2 5>/dev/ttyS3
for fd in 3 4 5; do stty raw -echo 115200 <&\$fd; done
if grep -q $flag /proc/cpuinfo; then
  cd $(quote "$PWD")
  set -o pipefail
  env -i $(quote "LD_LIBRARY_PATH=$libraries" "${variables[@]}" "$program" "$@") </dev/null 2>&1 3>&- 4>&- 5>&- |
    cat >&3
  status=\$?
  ${out:+tar -cC $(quote "$out") . >&4 &&} echo \$status >&5
else
  echo "the kernel did not enable $flag"
fi
exec 3>&- 4>&- 5>&-  # closing a port waits until it has sent everything
reboot -f
EOF
  chmod +x "$guest/init"
}

make_machine() {
  (cd "$guest" && find . | "$busybox" cpio -o -H newc 2>/dev/null) >"$work/initrd"
  local size
  size=$(stat -c %s "$work/initrd")
  ((size < (memory_mib << 20) / 3)) || die "the files to carry in are too large: $((size >> 20)) MiB"
  cp "$cache/kernel" "$work/ram"
  truncate -s $((initrd_address - kernel_address)) "$work/ram"
  cat "$work/initrd" >>"$work/ram"

  # The slowest parts of the boot that nothing here uses.
  local unneeded=jent_mod_init,trace_eval_init,ftrace_check_for_weak_functions,i8042_init,tracer_init_tracefs
  unneeded+=,param_sysfs_builtin_init,load_system_certificate_list,init_kprobe_trace,slab_late_init
  # A reboot or a panic ends in a triple fault, which stops Bochs.
  printf '%s ' console=ttyS0,115200 "$log_level" panic=-1 reboot=t acpi=off pci=off nolapic mitigations=off \
    "tsc_early_khz=$((hertz / 1000))" tsc=reliable nowatchdog init_on_alloc=0 cryptomgr.notests \
    "initcall_blacklist=$unneeded" >"$work/command_line"
  as --32 -I "$work" --defsym "ENTRY=$(<"$cache/entry")" --defsym "KERNEL=$kernel_address" \
    --defsym "INITRD=$initrd_address" --defsym "INITRD_SIZE=$size" --defsym "MEMORY=$((memory_mib << 20))" \
    -o "$work/rom.o" "$here/rom.s"
  ld -m elf_i386 -Ttext=0xf0000 -e 0 --oformat binary -o "$work/rom" "$work/rom.o"

  # Bochs misreports the XSAVE state of some of these, and Linux then panics or turns AVX off.
  local excluded='amx amx_int8 amx_bf16 cet pku uintr xsaves xsavec'
  cat >"$work/bochsrc" <<EOF
cpu: model=$model, ips=$hertz, reset_on_triple_fault=0, exclude_features="$excluded"
memory: guest=$memory_mib, host=$memory_mib
romimage: file=rom
vgaromimage: file="$cache/root/usr/share/vgabios/vgabios.bin"
optramimage1: file=ram, address=$(printf '%#x' "$kernel_address")
display_library: term
vga: update_freq=1
pci: enabled=0
plugin_ctrl: speaker=0, parallel=0, gameport=0
sound: driver=dummy
clock: sync=none
com1: enabled=1, mode=file, dev=console
com2: enabled=1, mode=file, dev=output
com3: enabled=1, mode=file, dev=out.tar
com4: enabled=1, mode=file, dev=status
log: bochs.log
panic: action=fatal
error: action=ignore
EOF
}

cpu=sapphire_rapids limit=600 out='' log_level=loglevel=1 inputs=() variables=()
while [[ ${1-} == -* ]]; do
  case $1 in
    -h | --help) sed -n '2,/^set /s/^# \?//p' "$0" && exit ;;
    --verbose) log_level=loglevel=7 && shift && continue ;;
    --cpu) cpu=${2-} ;;
    --timeout) limit=${2-} ;;
    --env) variables+=("${2-}") ;;
    --in) inputs+=("${2-}") ;;
    --out) out=${2-} ;;
    *) die "unknown option $1; see --help" ;;
  esac
  shift 2 || die "$1 needs a value"
done
case $cpu in
  skylake) model=corei7_skylake_x flag=avx512vl ;;
  icelake) model=corei7_icelake_u flag=avx512_vnni ;;
  sapphire_rapids) model=sapphire_rapids flag=avx512_bf16 ;;
  *) die "unknown cpu '$cpu': choose skylake, icelake or sapphire_rapids" ;;
esac
[[ $limit =~ ^[1-9][0-9]*$ ]] || die "--timeout takes a whole number of seconds"
for variable in "${variables[@]}"; do [[ $variable == [A-Za-z_]*=* ]] || die "--env takes NAME=VALUE"; done
for path in "${inputs[@]}"; do [[ -e $path ]] || die "--in: '$path' does not exist"; done
(($#)) || die "no program given; see --help"
[[ -f $1 && -x $1 ]] || die "'$1' is not an executable file"
program=$(realpath -- "$1")
shift
[[ -z $out ]] || out=$(realpath -ms -- "$out")
linked=$(LC_ALL=C ldd "$program" 2>/dev/null || true)  # fails for a static program
[[ $linked != *'not found'* ]] || die "the program needs libraries that are missing:"$'\n'"$linked"
need as binutils

work=$(mktemp -d)
guest=$work/guest busybox=$cache/root/usr/bin/busybox emulator=''
trap '[[ -z $emulator ]] || { kill "$emulator" && wait "$emulator"; } || true; rm -rf "$work"' EXIT
mkdir -p "$cache"
{
  flock 9  # two first runs must not both fill the cache
  if [[ ! -s $cache/entry ]]; then
    fetch_packages
    unpack_kernel
  fi
} 9>"$cache/lock"
make_guest "$@"
make_machine

cd "$work"
touch console output status bochs.log
lib=$cache/root/usr/lib/x86_64-linux-gnu
# Debian's Bochs has no headless display, so its terminal one draws on a pty of its own, which nobody reads.
TERM=vt100 LTDL_LIBRARY_PATH=$lib/bochs/plugins timeout --foreground -k 1 "$limit" \
  "$lib/ld-linux-x86-64.so.2" --library-path "$lib" "$cache/root/usr/bin/bochs-bin" -q -f bochsrc \
  </dev/null >screen 2>bochs.err &
emulator=$!
tail -c +1 -s 0.1 --pid="$emulator" -f output &
ended=0
wait "$emulator" || ended=$?
emulator=''
wait

if [[ $log_level == loglevel=7 ]]; then
  cat console >&2
  awk -F '[a-z]' '/^[0-9]/ { n = $1 } END { printf "%.0f million instructions\n", n / 1e6 }' bochs.log >&2
fi
if [[ ! -s status ]]; then
  if ((ended == 124 || ended == 137)); then
    echo "avx512.sh: stopped after $limit seconds" >&2
    exit 124
  fi
  tail -n 15 console bochs.log bochs.err >&2
  die "the emulator stopped before the program ended"
fi
if [[ -n $out ]]; then
  mkdir -p "$out"
  tar -xmf out.tar --no-same-owner --no-overwrite-dir -C "$out"
fi
exit "$(<status)"
