# shellcheck shell=bash
# `lab install`. Each step does nothing when its programs are already there.

install_programs() {
  mkdir -p "$LAB_TOOLS"
  install_system_packages ip:iproute2 pgrep:procps nsenter:util-linux openssl:openssl \
    buildah:buildah mmdebstrap:mmdebstrap iptables:iptables nft:nftables
  install_from_conda common helm runc cni-plugins kubernetes-helm kubernetes-client
  install_from_conda "$K8S" kubelet "kubernetes-server=$K8S" "kubernetes-node=$K8S"
  install_from_conda dns coredns coredns
  ln -sf ../../dns/bin/coredns "$LAB_TOOLS/common/bin/coredns"
  install_crun
  unpack_from_debian trixie debian containerd etcd-server busybox-static
  [ "$CONTAINERD" != 2 ] || unpack_from_debian forky containerd-2 containerd
  unpack_from_debian trixie promtool promtool
  ln -sf ../../promtool/usr/bin/promtool "$LAB_TOOLS/common/bin/promtool"
}

# conda-forge's build lacks the system calls that user namespaces need, and Debian's needs its own libc.
install_crun() {
  local root=$LAB_TOOLS/debian-crun libraries
  [ ! -x "$root/bin/crun" ] || return 0
  unpack_from_debian trixie debian-crun crun patchelf libc6 libcap2 libseccomp2 libsystemd0 libyajl2 \
    libstdc++6 libgcc-s1
  libraries=$(echo "$root"/usr/lib/*-linux-gnu)
  mkdir -p "$root/bin"
  "$libraries"/ld-linux* --library-path "$libraries" "$root/usr/bin/patchelf" --output "$root/bin/crun" \
    --set-interpreter "$libraries"/ld-linux* --force-rpath --set-rpath "$libraries" "$root/usr/bin/crun"
}

install_system_packages() { # PROGRAM:PACKAGE...
  local pair missing=()
  for pair; do
    command -v "${pair%:*}" >/dev/null || missing+=("${pair#*:}")
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)); then # the API server, etcd and helm are of use without these
    echo "lab: to run a cluster, install as root: ${missing[*]}" >&2
    return
  fi
  apt-get -qq update
  DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends "${missing[@]}" >/dev/null
}

install_from_conda() { # DIRECTORY PROGRAM PACKAGE...
  [ ! -x "$LAB_TOOLS/$1/bin/$2" ] || return 0
  command -v micromamba >/dev/null || die "micromamba is not on PATH: it fetches ${*:3}"
  micromamba create -qy -p "$LAB_TOOLS/$1" -c conda-forge "${@:3}"
}

debian_mirror() { # the one that this machine's apt uses
  apt-get indextargets --no-release-info --format '$(REPO_URI)' | awk '/\/debian\/$/ && !seen++' | grep . ||
    die "apt's sources name no Debian mirror: the lab needs a Debian machine"
}

# apt-get for one release, whichever this machine runs. Its state and its downloads go to DIRECTORY.
private_apt() ( # RELEASE DIRECTORY ARGUMENT...
  apt=$2
  mirror=$(debian_mirror)
  mkdir -p "$apt"/{lists/partial,cache,parts}
  cd "$apt"
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $1 main" >sources.list
  apt-get -qq -o Dir::Etc::sourcelist="$apt/sources.list" -o Dir::Etc::sourceparts="$apt/parts" \
    -o Dir::State::lists="$apt/lists" -o Dir::State::status=/dev/null -o Dir::Cache="$apt/cache" \
    -o APT::Sandbox::User="$(id -un)" "${@:3}"
)

# CDI needs containerd 1.7, which Debian has from trixie on. These programs run on bookworm too.
unpack_from_debian() { # RELEASE DIRECTORY PACKAGE...
  local target=$LAB_TOOLS/$2 apt=$LAB_TOOLS/apt deb
  [ ! -d "$target" ] || return 0
  rm -rf "$apt"
  private_apt "$1" "$apt" update
  private_apt "$1" "$apt" download "${@:3}"
  for deb in "$apt"/*.deb; do dpkg-deb -x "$deb" "$apt/root"; done
  mv "$apt/root" "$target"
  rm -rf "$apt"
}
