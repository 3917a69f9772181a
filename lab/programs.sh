# shellcheck shell=bash
# `lab install`. Each step does nothing when its programs are already there.

install_programs() {
  mkdir -p "$LAB_TOOLS"
  install_system_packages
  install_from_conda common helm runc cni-plugins kubernetes-helm kubernetes-client
  install_from_conda "$K8S" kubelet "kubernetes-server=$K8S" "kubernetes-node=$K8S"
  unpack_from_trixie debian containerd etcd-server busybox-static
  unpack_from_trixie promtool promtool
  ln -sf ../../promtool/usr/bin/promtool "$LAB_TOOLS/common/bin/promtool"
}

install_system_packages() {
  local pair missing=()
  for pair in ip:iproute2 pgrep:procps nsenter:util-linux openssl:openssl \
    buildah:buildah mmdebstrap:mmdebstrap; do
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

# CDI needs containerd 1.7, which Debian has from trixie on. Its programs run on bookworm too.
unpack_from_trixie() { # DIRECTORY PACKAGE...
  local target=$LAB_TOOLS/$1 apt=$LAB_TOOLS/apt mirror deb
  [ ! -d "$target" ] || return 0
  shift
  mirror=$(debian_mirror)
  rm -rf "$apt"
  mkdir -p "$apt"/{lists/partial,cache,parts}
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" >"$apt/sources.list"
  local private=(-qq -o Dir::Etc::sourcelist="$apt/sources.list" -o Dir::Etc::sourceparts="$apt/parts"
    -o Dir::State::lists="$apt/lists" -o Dir::Cache="$apt/cache" -o APT::Sandbox::User="$(id -un)")
  apt-get "${private[@]}" update
  (cd "$apt" && apt-get "${private[@]}" download "${@/%//trixie}")
  for deb in "$apt"/*.deb; do dpkg-deb -x "$deb" "$apt/root"; done
  mv "$apt/root" "$target"
  rm -rf "$apt"
}
