# shellcheck shell=bash
# A node. Its /var/lib, /var/log and /etc survive a reboot; its /run and /dev do not.
# Every other path is this machine's own.

KVM_GROUP=993

node_address() { echo "192.0.2.$((10 + ${1#node-}))"; }
pod_subnet() { echo "198.18.${1#node-}.0/24"; }

cgroups_for() { # NODE: its cgroup directories, one below each of this process's own
  local controllers path mount
  while IFS=: read -r _ controllers path; do
    mount=/sys/fs/cgroup/${controllers#name=}
    [ -n "$controllers" ] || [ ! -d /sys/fs/cgroup/unified ] || mount=/sys/fs/cgroup/unified
    echo "$mount${path%/}/dra-lab-$(cksum <<<"$LAB" | cut -d' ' -f1)-$1"
  done </proc/self/cgroup
}

join_cgroups() { # NODE
  local group file
  while read -r group; do
    mkdir -p "$group"
    for file in cpuset.cpus cpuset.mems; do
      [ ! -f "$group/$file" ] || [ ! -f "$group/../$file" ] || cat "$group/../$file" >"$group/$file"
    done
    echo $BASHPID >"$group/cgroup.procs"
  done <"$LAB/$1/cgroups"
}

add_node() { # NODE KUBELET-ROOT CDI
  mkdir "$LAB/$1"
  echo "$2" >"$LAB/$1/root-dir"
  echo "$3" >"$LAB/$1/cdi"
  inside control ip route add "$(pod_subnet "$1")" via "$(node_address "$1")"
}

boot() { # NODE
  local node=$1 n=${1#node-}
  mkdir -p "$LAB/$node"/{var-lib,var-log,etc,etc-work,dev}
  cgroups_for "$node" >"$LAB/$node/cgroups"
  (
    join_cgroups "$node"
    power_on "$node" --uts --ipc --cgroup
  )
  nsenter -t "$(init_of control)" -n sh -ec "
    ip link del v$n 2>/dev/null || true
    ip link add v$n type veth peer eth0 address $(printf 02:00:00:00:01:%02x "$n") netns $(init_of "$node")
    ip link set v$n master br0 up"
  inside "$node" "$self" _start_node "$node"
}

reboot_node() { # NODE
  [[ $1 == node-* && -d $LAB/$1 ]] || die "\"$1\" is not a node in $LAB"
  if is_emulated "$1"; then
    inside control "$self" _stop "$1/qemu"
    boot_emulated "$1"
  else
    power_off "$1"
    boot "$1"
  fi
}

_start_node() { # NODE
  local dir=$LAB/$1
  hostname "$1"
  mount -t tmpfs -o mode=755 tmpfs /run
  mount --bind "$dir/var-lib" /var/lib
  mount --bind "$dir/var-log" /var/log
  mount -t overlay overlay -o "lowerdir=/etc,upperdir=$dir/etc,workdir=$dir/etc-work" /etc
  mount_private_dev "$dir/dev"
  mount_private_cgroups
  mask_machine_wide_sysctls
  mount --make-rshared /
  configure_network "$1"
  start_containerd "$1"
  ctr -n k8s.io images import "$LAB/busybox.tar" >/dev/null
  start_kubelet "$1"
  start_proxy "$1"
}

# The same devices as this machine's, in files of the node's own that tests may change or remove.
mount_private_dev() { # EMPTY-DIRECTORY
  local dev=$1 name
  mount -t tmpfs -o mode=755 tmpfs "$dev"
  mkdir "$dev"/{net,pts,shm}
  for name in null zero full random urandom tty kmsg kvm mshv fuse net/tun vsock vhost-net vhost-vsock; do
    [ ! -c "/dev/$name" ] || cp -a "/dev/$name" "$dev/$name"
  done
  [ -c "$dev/kvm" ] || simulate_kvm "$dev"
  chown "0:$KVM_GROUP" "$dev/kvm" # as most distributions set it
  chmod 660 "$dev/kvm"
  mount -t devpts -o newinstance,ptmxmode=666 devpts "$dev/pts"
  mount -t tmpfs tmpfs "$dev/shm"
  ln -s pts/ptmx "$dev/ptmx"
  cp -a /dev/{fd,stdin,stdout,stderr} "$dev"
  mount --move "$dev" /dev
}

# For a machine without KVM. The node has FUSE's numbers, so that a container can open it only if the
# runtime has allowed it, as with the real one. It answers none of KVM's ioctls.
simulate_kvm() { # DEV-DIRECTORY
  cp -a /sys/class/misc /run/misc
  mkdir /run/misc/kvm
  echo 10:229 >/run/misc/kvm/dev
  mount --bind /run/misc /sys/class/misc
  mknod "$1/kvm" c 10 229
}

mount_private_cgroups() {
  local controllers
  [ ! -f /sys/fs/cgroup/cgroup.controllers ] || return 0
  mount -t tmpfs -o mode=755 tmpfs /sys/fs/cgroup
  while IFS=: read -r _ controllers _; do
    [ -n "$controllers" ] || continue
    mkdir "/sys/fs/cgroup/${controllers#name=}"
    mount -t cgroup -o "${controllers/#name=/none,name=}" cgroup "/sys/fs/cgroup/${controllers#name=}"
  done </proc/self/cgroup
}

# The kubelet sets these at start: give it private copies to write to, and a boot id of its own.
mask_machine_wide_sysctls() {
  local key
  mkdir /run/masked /run/whole-proc
  mount -t proc proc /run/whole-proc # a pod in a user namespace gets a /proc only if the node has a whole one
  for key in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops \
    kernel/keys/root_maxkeys kernel/keys/root_maxbytes kernel/random/boot_id; do
    [ -f "/proc/sys/$key" ] || continue
    cat "/proc/sys/${key/boot_id/uuid}" >"/run/masked/${key##*/}"
    mount --bind "/run/masked/${key##*/}" "/proc/sys/$key"
  done
}

configure_network() { # NODE
  ip link set lo up
  ip addr add "$(node_address "$1")/24" dev eth0
  ip link set eth0 up
  ip route add default via "$API"
  echo 1 >/proc/sys/net/ipv4/ip_forward
  mkdir -p /etc/cni/lab
  cat >/etc/cni/lab/lab.conflist <<JSON
{"cniVersion": "1.0.0", "name": "lab", "plugins": [{"type": "ptp", "ipam": {"type": "host-local",
 "dataDir": "/run/cni-ipam", "subnet": "$(pod_subnet "$1")", "routes": [{"dst": "0.0.0.0/0"}]}}]}
JSON
}

start_containerd() { # NODE
  cat >"$LAB/$1/containerd.toml" <<TOML
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "$BUSYBOX_IMAGE"
enable_cdi = $(<"$LAB/$1/cdi")
restrict_oom_score_adj = true
disable_hugetlb_controller = true
cni = {bin_dir = "$LAB_TOOLS/common/lib/cni", conf_dir = "/etc/cni/lab"}
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = {BinaryName = "$OCI_RUNTIME"}
TOML
  daemon "$1/containerd" containerd --config "$LAB/$1/containerd.toml"
  until_ok 30 ctr version
}

start_kubelet() { # NODE
  local labels= status_period=1s
  # An emulated CPU is some thirty times slower, and would spend all its time on the node's status.
  if is_emulated "$1"; then labels=lab.dra.hypervisor/emulated=true status_period=10s; fi
  cat >"$LAB/$1/kubelet.yaml" <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
clusterDNS: [$DNS_IP]
clusterDomain: cluster.local
failSwapOn: false
makeIPTablesUtilChains: false
maxPods: 250
oomScoreAdj: 0
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 1Mi}
resolvConf: ""
volumePluginDir: /var/lib/volume-plugins
nodeStatusUpdateFrequency: $status_period # classic resources reach the Node no sooner than this
nodeStatusReportFrequency: 5m
YAML
  [ ! -f "$LAB/$1/kubelet-extra.yaml" ] || cat "$LAB/$1/kubelet-extra.yaml" >>"$LAB/$1/kubelet.yaml"
  daemon "$1/kubelet" "$(program_of "$1" kubelet)" --config="$LAB/$1/kubelet.yaml" --kubeconfig="$KUBECONFIG" \
    -v=2 --root-dir="$(<"$LAB/$1/root-dir")" --node-ip="$(node_address "$1")" --node-labels="$labels" \
    --container-runtime-endpoint=unix:///run/containerd/containerd.sock ${GATES:+"--feature-gates=$GATES"}
}

# The conntrack settings are the whole machine's, so kube-proxy is told to leave them alone.
start_proxy() { # NODE
  daemon "$1/proxy" "$(program_of "$1" kube-proxy)" --kubeconfig="$KUBECONFIG" --oom-score-adj=0 \
    --conntrack-max-per-core=0 --conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0
}

_restart_kubelet() { # NODE
  [ ! -f "$LAB/$1/kubelet.pid" ] || _stop "$1/kubelet"
  start_kubelet "$1"
}

_switch_cdi() { # NODE on|off
  case $2 in
    on) echo true >"$LAB/$1/cdi" ;;
    off) echo false >"$LAB/$1/cdi" ;;
    *) usage ;;
  esac
  _stop "$1/containerd"
  start_containerd "$1"
}
