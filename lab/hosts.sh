# shellcheck shell=bash
# A host is a set of namespaces held open by one init process: "control", or a node.
# Functions named _like_this run inside a host, through `inside HOST "$self" _like_this`.

die() {
  echo "lab: $*" >&2
  exit 1
}

until_ok() { # SECONDS CMD...
  local end=$((SECONDS + $1))
  shift
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < end)) || die "timed out on '$*': the logs are in $LAB"
    sleep 0.2
  done
}

daemon() { # NAME CMD...: detach CMD, keeping $LAB/NAME.pid and $LAB/NAME.log
  local stem=$LAB/$1
  shift
  setsid -f sh -c 'echo $$ >"$0.pid"; exec "$@"' "$stem" "$@" </dev/null >>"$stem.log" 2>&1
}

_daemon() { daemon "$@"; }

_stop() { # NAME
  local pid
  pid=$(<"$LAB/$1.pid")
  kill -9 "$pid"
  until_ok 30 test ! -d "/proc/$pid"
  rm "$LAB/$1.pid"
}

nodes() { find "$LAB" -maxdepth 1 -name 'node-*' -printf '%f\n' | sort -V; }

init_of() { # HOST. The marker keeps a stale pid file from naming somebody else's process.
  [ -s "$LAB/$1/unshare.pid" ] && pgrep -P "$(<"$LAB/$1/unshare.pid")" -f "dra-lab-init-$1\$"
}

is_up() { init_of "$1" >/dev/null || die "\"$1\" is not running in $LAB: see 'lab up'"; }

inside() { # HOST CMD...
  local init
  if is_emulated "$1"; then
    on_emulated "$@"
    return
  fi
  init=$(init_of "$1") || is_up "$1"
  env -u https_proxy -u HTTPS_PROXY -u http_proxy -u HTTP_PROXY \
    nsenter -t "$init" -a --wd="$PWD" "${@:2}"
}

power_on() { # HOST [UNSHARE-FLAG...]
  daemon "$1/unshare" unshare --fork --net --mount --pid --mount-proc --kill-child "${@:2}" \
    bash -c 'while :; do sleep inf; done' "dra-lab-init-$1"
  until_ok 10 init_of "$1"
}

power_off() { # HOST
  local init
  if init=$(init_of "$1"); then
    kill -9 "$init"
    until_ok 60 test ! -d "/proc/$init"
  fi
  [ ! -f "$LAB/$1/cgroups" ] ||
    xargs -I{} find {} -depth -type d -delete <"$LAB/$1/cgroups" 2>/dev/null || true
}
