# shellcheck shell=bash
# `lab upgrade`. A host runs the Kubernetes of `lab up` until it is given another.

program_of() { # HOST PROGRAM
  local version=$K8S
  [ ! -f "$LAB/$1/version" ] || version=$(<"$LAB/$1/version")
  echo "$LAB_TOOLS/$version/bin/$2"
}

upgrade() { # HOST VERSION
  is_up "$1"
  [ -x "$LAB_TOOLS/$2/bin/kubelet" ] || die "Kubernetes $2 is not installed: run 'K8S=$2 lab install'"
  echo "$2" >"$LAB/$1/version"
  if [ "$1" = control ]; then
    inside control "$self" _restart_control_plane
  else
    inside "$1" "$self" _restart_kubelet "$1"
  fi
}

_restart_control_plane() { # but for etcd
  local name
  for name in scheduler controller-manager apiserver; do _stop "control/$name"; done
  _start_api
  start_controllers
}
