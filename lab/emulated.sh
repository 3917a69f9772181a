# shellcheck shell=bash
# An emulated node: Debian's kernel under QEMU's software emulation, in the control host's network.
# Its /dev/kvm is that of the emulated CPU, so its guests never use this machine's.

KERNEL=$LAB_TOOLS/kernel
SHELL_PORT=2222

is_emulated() { [ -f "$LAB/$1/disk.img" ]; }
monitor_port() { echo $((4400 + ${1#node-})); }

install_emulator() {
  [ "$(dpkg --print-architecture)" = amd64 ] || die "an emulated node needs an x86-64 machine"
  install_system_packages depmod:kmod mkfs.ext4:e2fsprogs qemu-system-x86_64:qemu-system-x86
  [ ! -d "$KERNEL" ] || return 0
  local work package
  work=$(mktemp -d "$KERNEL.XXXXXX")
  private_apt bookworm "$work" update
  package=$(private_apt bookworm "$work" --print-uris --no-install-recommends install linux-image-amd64 |
    grep -o 'linux-image-[0-9][^_ ]*-amd64' | sort -u)
  private_apt bookworm "$work" download "$package"
  dpkg-deb -x "$work"/*.deb "$work/root"
  depmod -b "$work/root" "${package#linux-image-}"
  mv -T "$work/root" "$KERNEL"
  rm -r "$work"
}

emulate() { # NODE TAR...
  local node=$1 dir=$LAB/$1
  [[ $node =~ ^node-[1-9][0-9]?$ && ! -e $dir ]] || die "\"$node\": name a new node, such as node-9"
  is_up control
  install_emulator
  add_node "$node" /var/lib/kubelet true
  write_initramfs "$dir"
  write_disk "$dir" "$LAB/busybox.tar" "${@:2}"
  {
    printf 'export PATH=/usr/bin:/bin LAB=%q LAB_TOOLS=%q\n' "$LAB" "$LAB_TOOLS"
    printf '%q _start_emulated_node %q || exit\n' "$self" "$node"
    echo 'while :; do sleep inf; done'
  } >"$dir/init"
  inside control sh -ec "ip tuntap add $node mode tap; ip link set $node master br0 up"
  boot_emulated "$node"
}

write_initramfs() { # NODE-DIRECTORY
  "$VM_IMAGE/make-root" "$1/initramfs" "$KERNEL" "$here/emulated-init" \
    virtio_pci virtio_blk virtio_net 9p 9pnet_virtio crc32c_generic ext4 overlay
  (cd "$1/initramfs" && find . | busybox cpio -o -H newc 2>/dev/null) >"$1/initrd"
  rm -r "$1/initramfs"
}

# The images are unpacked here, because the emulated CPU would take minutes for each.
write_disk() { # NODE-DIRECTORY TAR...
  mkdir -p "$1/disk/var-lib"
  unshare --fork --mount --pid --net --mount-proc "$self" _unpack_images "$1/disk/var-lib" "${@:2}"
  mkfs.ext4 -q -E lazy_itable_init=0,lazy_journal_init=1 -N 200000 -d "$1/disk" "$1/disk.img" 8G >/dev/null
  rm -rf "$1/disk"
}

_unpack_images() { # VAR-LIB TAR...
  local archive
  mount --bind "$1" /var/lib
  mount -t tmpfs tmpfs /run
  printf 'version = 2\ndisabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.grpc.v1.cri"]\n' \
    >/run/containerd.toml
  containerd --config /run/containerd.toml >/dev/null 2>&1 &
  until_ok 30 ctr version
  for archive in "${@:2}"; do ctr -n k8s.io images import "$archive" >/dev/null; done
  kill $!
  wait
}

# Without tsc=reliable the kernel reads the time from an emulated HPET, which takes most of the CPU.
# With two CPUs under QEMU 7.2, the kernel has been seen to spin for good on both.
describe_machine() { # DIRECTORY, into $machine
  machine=(
    -accel tcg -smp 1 -m 4096 -M q35,kernel-irqchip=split -cpu EPYC,+svm,+npt
    -nodefaults -display none -serial stdio -no-reboot
    -kernel "$KERNEL"/boot/vmlinuz-* -initrd "$1/initrd"
    -append "console=ttyS0 quiet panic=-1 intel_iommu=on iommu=pt mitigations=off tsc=reliable init_on_alloc=0 norandmaps net.ifnames=0 node_dir=$1"
    -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap
    -virtfs "local,path=$1,mount_tag=node,security_model=none"
    -drive "file=$1/disk.img,if=virtio,format=raw,cache=unsafe"
  )
}

boot_emulated() { # NODE
  local node=$1 dir=$LAB/$1 n=${1#node-} machine
  describe_machine "$dir"
  machine+=(
    -monitor "tcp:127.0.0.1:$(monitor_port "$node"),server=on,wait=off"
    -device intel-iommu,intremap=on,caching-mode=on
    -netdev "tap,id=lab,ifname=$node,script=no,downscript=no"
    -device "virtio-net-pci,netdev=lab,romfile=,mac=$(printf 02:00:00:00:01:%02x "$n")"
    -device pcie-root-port,id=port1,chassis=1 -device e1000e,id=nic,bus=port1,romfile=
    -device pcie-root-port,id=port2,chassis=2 -device nvme-subsys,id=subsystem
    -device nvme,bus=port2,serial=LAB2,subsys=subsystem,sriov_max_vfs=2,sriov_vq_flexible=4,sriov_vi_flexible=2
    -device qemu-xhci -chardev null,id=serial -device usb-serial,id=adapter,chardev=serial,always-plugged=on,serial=LAB1
  )
  inside control "$self" _daemon "$node/qemu" qemu-system-x86_64 "${machine[@]}"
  until_ok 300 is_booted_or_dead "$node"
  on_emulated "$node" true || die "$node did not boot: $(tail -n 20 "$dir/qemu.log")"
  until_ok 300 inside control kubectl wait --for=condition=Ready "node/$node"
}

is_booted_or_dead() { on_emulated "$1" true || grep -q "Kernel panic" "$LAB/$1/qemu.log"; }

# The command sees this machine's files, and its changes to them are dropped. It has no network.
on_debian_kernel() { # CMD...
  local machine
  install_emulator
  scratch=$(mktemp -d)
  trap 'rm -r "$scratch"' EXIT
  write_initramfs "$scratch"
  mkdir -p "$scratch/disk/var-lib"
  mkfs.ext4 -q -d "$scratch/disk" "$scratch/disk.img" 4G >/dev/null
  {
    declare -px PATH LAB_TOOLS CI 2>/dev/null || true
    printf '%q _mount_system && modprobe tun && ip link set lo up && cd %q && ' "$self" "$PWD"
    printf '%q ' "$@"
    printf '2>&1 | cat\necho ${PIPESTATUS[0]} >%q\nbusybox poweroff -f\n' "$scratch/status"
  } >"$scratch/init"
  describe_machine "$scratch"
  qemu-system-x86_64 "${machine[@]}" </dev/null 2>"$scratch/qemu.log"
  [ -s "$scratch/status" ] || die "the emulated machine stopped before the command ended: $(cat "$scratch/qemu.log")"
  return "$(cat "$scratch/status")"
}

_mount_system() {
  mount -t sysfs sysfs /sys
  mount -t cgroup2 cgroup2 /sys/fs/cgroup
  mount -t tmpfs -o mode=755 tmpfs /run
  mount -t tmpfs tmpfs /var/log
  mkdir -p /dev/{pts,shm} /lib/modules
  mount -t devpts devpts /dev/pts
  mount -t tmpfs tmpfs /dev/shm
  ln -s /proc/self/fd /dev/fd
  mount --bind "$KERNEL/lib/modules" /lib/modules
  mount --make-rshared /
}

_start_emulated_node() { # NODE
  hostname "$1"
  _mount_system
  modprobe -a kvm_amd tun vhost_net vhost_vsock xhci_pci ftdi_sio e1000e nvme vfio_pci vfio_iommu_type1
  chown "0:$KVM_GROUP" /dev/kvm
  chmod 660 /dev/kvm
  configure_network "$1"
  renice -n 8 -p $$ >/dev/null # or the kubelet's own loops take most of the CPU from the pods
  start_containerd "$1"
  start_kubelet "$1"
  daemon "$1/shell" busybox nc -ll -p $SHELL_PORT -e bash -c 'read -r line; (eval "$line") 2>&1; printf "\n%s" $?'
}

# A command has no standard input, and its standard error comes back with its output.
on_emulated() { # NODE CMD...
  local answer line
  line=$(printf '%q ' "${@:2}")
  answer=$(inside control bash -c 'exec 3<>"/dev/tcp/$0/$1" && printf "%s\n" "$2" >&3 && cat <&3' \
    "$(node_address "$1")" $SHELL_PORT "$line") || return
  local status=${answer##*$'\n'}
  printf %s "${answer%$'\n'*}" >&$((status == 0 ? 1 : 2))
  return "$status"
}

monitor() { # NODE COMMAND
  is_emulated "$1" || die "\"$1\" is not an emulated node in $LAB"
  # QEMU prompts with "(qemu)" before the command, and again when it is done.
  inside control bash -ec 'exec 3<>"/dev/tcp/127.0.0.1/$0"; echo "$1" >&3; for _ in 1 2; do read -rt 30 -d ")" <&3; done' \
    "$(monitor_port "$1")" "$2"
}

remove_emulated() { # NODE
  is_emulated "$1" || die "\"$1\" is not an emulated node in $LAB"
  inside control "$self" _stop "$1/qemu" || true # it has gone if the node panicked
  inside control ip link del "$1"
  inside control ip route del "$(pod_subnet "$1")"
  inside control kubectl delete pods --all-namespaces --field-selector="spec.nodeName=$1" --force >/dev/null 2>&1
  inside control kubectl delete node "$1" --ignore-not-found >/dev/null
  rm -r "${LAB:?}/$1"
}
