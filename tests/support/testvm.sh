#!/usr/bin/env bash
# A throw-away virtual machine with software RDMA devices (soft-RoCE). Needs no KVM.
#
#   testvm.sh run CMD..      boot, run CMD as root with the caller's directory and environment, end
#   testvm.sh slow DEV RATE  in the guest: limit DEV's link both ways (rxe1 4mbit; "off" lifts it)
#   testvm.sh fetch          download the kernel, which `run` otherwise does the first time
#
# The guest sees this machine's files. What it writes in the work folder is real; all other writes
# stay in its memory. CMD gets the standard input, unless that is a terminal. Its output, errors
# and exit code are passed back; 124 means that time ran out, and 125 that the guest failed.
#
# Device rxeN sits on interface ethN, with address 10.78.0.(N+1), and is cabled to portN of a bridge
# in the guest's namespace "switch". The guest has no other network, so no packet can leave.
#
# Debian 12 packages: qemu-system-x86 busybox-static kmod xz-utils iproute2 ibverbs-providers
# (and ibverbs-utils and perftest to compare with). The kernel is downloaded once, not installed.
# Settings: TV_NICS (devices, 2), TV_NUMA (NUMA nodes, 1), TV_CPUS (2), TV_MEMORY (GiB a node, 4),
# TV_WORK (work folder, the current one), TV_TIMEOUT (seconds, 600), TV_KERNEL (package), TV_CACHE.
set -euo pipefail

NICS=${TV_NICS:-2}
NUMA=${TV_NUMA:-1}
CPUS=${TV_CPUS:-2}
MEMORY=${TV_MEMORY:-4}
KERNEL=${TV_KERNEL:-linux-image-6.12-amd64}  # the "cloud" flavour has neither rxe nor 9p
CACHE=$(realpath -m "${TV_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/testvm}/$KERNEL")
SUBNET=10.78.0
# No test needs this work of the kernel, which is slow under emulation.
SPARED="init_on_alloc=0 randomize_kstack_offset=off hardened_usercopy=off cryptomgr.notests"
SPARED+=" lsm=capability audit=0 nowatchdog"

die() { echo "testvm: $*" >&2; exit 125; }
usage() { sed -n '4,6s/^# *//p' "$0" >&2; exit 2; }

fetch_kernel() {
    local package  # the one that a meta-package stands for
    package=$(apt-cache depends "$KERNEL" | awk '/Depends: linux-image/ { print $2 }') || :
    rm -rf -- "$CACHE.new"
    mkdir "$CACHE.new"
    cd "$CACHE.new"
    apt-get -qq -o APT::Sandbox::User=root download "${package:-$KERNEL}" ||
        die "cannot download $KERNEL: try apt-get update"
    dpkg-deb --extract ./*.deb .
    mv boot/vmlinuz-* vmlinuz
    rm -rf ./*.deb lib/modules/*/kernel/{sound,drivers/{gpu,media,net/wireless,scsi,staging,usb}}
    depmod --basedir . "$(ls lib/modules)"
    mv "$CACHE.new" "$CACHE"
}

fetch() {
    mkdir -p "${CACHE%/*}"
    (flock 9; [[ -d $CACHE ]] || fetch_kernel >&2) 9>"$CACHE.lock"
}

# Print an initramfs that lays the guest's memory over this machine's files, and runs guest_init.
initramfs() (
    mkdir -p "$STATE"/initramfs/{bin,host,memory,root}
    cd "$STATE/initramfs"
    cp "$(command -v busybox)" bin/
    modprobe -d "$CACHE" -S "$(ls "$CACHE/lib/modules")" --show-depends -a virtio_pci 9pnet_virtio 9p overlay |
        awk '$1 == "insmod" && !seen[$2]++ { printf "%02d %s\n", NR, $2 }' |
        while read -r order module; do xz -dcf "$module" >"$order.ko"; done
    cat >init <<'INIT'
#!/bin/busybox sh
set -e
/bin/busybox --install -s /bin
for module in /*.ko; do insmod "$module"; done
mount -t 9p -o ro,trans=virtio,msize=512000,cache=loose host /host
mount -t tmpfs tmpfs /memory
mkdir /memory/upper /memory/work
mount -t overlay -o lowerdir=/host,upperdir=/memory/upper,workdir=/memory/work overlay /root
cd /root
mount -t proc proc proc
mount -t sysfs sysfs sys
mount -t devtmpfs devtmpfs dev
mount -t tmpfs tmpfs run
mkdir -p dev/shm dev/pts run/testvm lib/modules
mount -t tmpfs tmpfs dev/shm
mount -t devpts devpts dev/pts
mount -t 9p -o trans=virtio state run/testvm
ln -s /proc/self/fd dev/fd; ln -s fd/0 dev/stdin; ln -s fd/1 dev/stdout; ln -s fd/2 dev/stderr
mkfifo run/out run/err
hostname testvm
echo "127.0.0.1 localhost testvm" >etc/hosts
cd /
exec switch_root /root /bin/bash /run/testvm/init
INIT
    chmod +x init
    find . | busybox cpio -o -H newc 2>/dev/null
)

add_nics() {
    local i
    modprobe -a rdma_rxe ib_uverbs veth bridge
    # All addresses belong to one kernel, which would drop packets that come from "itself" and
    # answer ARP for any of them on every interface.
    echo 1 >/proc/sys/net/ipv4/conf/all/accept_local
    echo 1 >/proc/sys/net/ipv4/conf/all/arp_ignore
    ip netns add switch
    ip -n switch link add br0 up type bridge
    for ((i = 0; i < NICS; i++)); do
        # rxe takes its MTU from the interface's: 4096 needs room for the headers.
        ip link add "eth$i" mtu 4200 up type veth peer name "port$i" mtu 4200 netns switch
        ip -n switch link set dev "port$i" master br0 up
        ip address add "$SUBNET.$((i + 1))/24" dev "eth$i"
        rdma link add "rxe$i" type rxe netdev "eth$i"
    done
}

# Runs as PID 1 of the guest. If it fails, the kernel panics and QEMU ends.
guest_init() {
    local status=0
    export PATH=/usr/sbin:/usr/bin:/sbin:/bin
    mount --bind "$CACHE/lib/modules" /lib/modules
    mount -t 9p -o trans=virtio,msize=512000,cache=mmap work "$WORK"
    ulimit -l unlimited
    ip link set dev lo up
    ((NICS == 0)) || add_nics
    # A serial port can be opened only once, so CMD gets pipes. It also gets a PID namespace, so
    # that whatever it leaves running ends with it.
    cat /run/out >"$(echo /dev/vport*p1)" &
    cat /run/err >"$(echo /dev/vport*p2)" &
    env -i unshare --pid --fork --mount-proc bash /run/testvm/command \
        <"$(echo /dev/vport*p3)" >/run/out 2>/run/err || status=$?
    wait
    echo "$status" >/run/testvm/status
    exec busybox poweroff -f
}

run() {
    local i status=0 numa=()
    [[ $NICS$NUMA$CPUS$MEMORY =~ ^[0-9]+$ ]] || die "TV_NICS, TV_NUMA, TV_CPUS and TV_MEMORY are numbers"
    ((NUMA > 0 && CPUS % NUMA == 0)) || die "TV_CPUS must be a multiple of TV_NUMA"
    WORK=$(realpath -m "${TV_WORK:-.}")
    [[ -d $WORK && $WORK != / ]] || die "TV_WORK must be a folder below /"
    for i in qemu-system-x86_64 busybox depmod xz rdma; do
        command -v "$i" >/dev/null || die "$i is missing: see the packages at the top of $0"
    done
    fetch
    [[ ! -t 0 ]] || exec </dev/null

    STATE=$(mktemp -d)
    trap 'kill $(jobs -p) 2>/dev/null || :; wait; rm -rf -- "$STATE"' EXIT
    initramfs >"$STATE/initrd"
    { declare -p NICS SUBNET CACHE WORK; declare -f add_nics guest_init; echo "set -e; guest_init"; } >"$STATE/init"
    { export -p; echo "cd ${PWD@Q} && ${*@Q}; exit"; } >"$STATE/command"
    for ((i = 0; i < NUMA; i++)); do
        numa+=(-object "memory-backend-ram,id=ram$i,size=${MEMORY}G" -numa "node,nodeid=$i,memdev=ram$i"
               -numa "cpu,node-id=$i,socket-id=$i")
    done
    mkfifo "$STATE"/{out,err}
    cat "$STATE/out" &
    cat "$STATE/err" >&2 &
    # Polars needs AVX2. The features that are left out are those that QEMU cannot emulate, and ERMS,
    # with which the kernel would copy and clear memory a byte at a time.
    timeout "${TV_TIMEOUT:-600}" qemu-system-x86_64 -accel tcg -nodefaults -nic none \
        -cpu Haswell-noTSX,-pcid,-x2apic,-tsc-deadline,-invpcid,-erms \
        -display none -no-reboot -smp "$CPUS,sockets=$NUMA" -m "$((NUMA * MEMORY))G" "${numa[@]}" \
        -kernel "$CACHE/vmlinuz" -initrd "$STATE/initrd" -serial "file:$STATE/console" \
        -append "console=ttyS0 quiet panic=-1 mitigations=off norandmaps tsc=reliable no_timer_check $SPARED" \
        -virtfs local,mount_tag=host,path=/,security_model=none,readonly=on,multidevs=remap \
        -virtfs "local,mount_tag=work,path=${WORK//,/,,},security_model=none,multidevs=remap" \
        -virtfs "local,mount_tag=state,path=$STATE,security_model=none" -device virtio-serial \
        -chardev file,id=out,path=/dev/fd/3 -device virtserialport,chardev=out,nr=1 \
        -chardev file,id=err,path=/dev/fd/4 -device virtserialport,chardev=err,nr=2 \
        -chardev stdio,id=in,signal=off -device virtserialport,chardev=in,nr=3 \
        <&0 >/dev/null 3>"$STATE/out" 4>"$STATE/err" &
    wait $! || status=$?
    wait
    [[ ! -s $STATE/status ]] || exit "$(<"$STATE/status")"
    tail -n 40 "$STATE/console" >&2 || :
    ((status != 124)) || { echo "testvm: time ran out" >&2; exit 124; }
    die "the guest ended before the command did"
}

slow() {
    local i=${1#rxe} rate=$2
    [[ -d /run/testvm && -d /sys/class/infiniband/$1 ]] || die "'$1' is not a device of a running guest"
    if [[ $rate == off ]]; then
        tc qdisc delete dev "eth$i" root 2>/dev/null || :
        tc -n switch qdisc delete dev "port$i" root 2>/dev/null || :
    else  # a long queue, because RoCE recovers badly from a lost packet
        tc qdisc replace dev "eth$i" root tbf rate "$rate" burst 64kb limit 64mb
        tc -n switch qdisc replace dev "port$i" root tbf rate "$rate" burst 64kb limit 64mb
    fi
}

case ${1:-}:$# in
    run:1) usage ;;
    run:*) shift; run "$@" ;;
    fetch:1) fetch ;;
    slow:3) slow "$2" "$3" ;;
    *) usage ;;
esac
