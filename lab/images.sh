# shellcheck shell=bash
# Images, made from Debian's packages. The lab reaches no registry, so two of them take the public
# names that the examples use.

BUSYBOX_IMAGE=busybox:1.37 # also the pods' sandbox image
BASE_PACKAGES=python3,python3-venv,ca-certificates,libstdc++6
BASE_IMAGE=localhost/dra-lab-base:$(cksum <<<"$BASE_PACKAGES" | cut -d' ' -f1)

write_busybox_image() { # TAR
  local dir=$LAB/busybox applet
  mkdir -p "$dir"/root/{bin,tmp}
  chmod 755 "$dir"/root{,/bin}
  chmod 1777 "$dir/root/tmp"
  cp -p "$LAB_TOOLS/debian/usr/bin/busybox" "$dir/root/bin/"
  for applet in $(busybox --list); do [ -e "$dir/root/bin/$applet" ] || ln -s busybox "$dir/root/bin/$applet"; done
  tar -C "$dir/root" -cf "$dir/layer.tar" .
  cat >"$dir/config.json" <<JSON
{"architecture": "$(dpkg --print-architecture)", "os": "linux",
 "config": {"Env": ["PATH=/bin"], "Cmd": ["sleep", "inf"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum <"$dir/layer.tar" | cut -d' ' -f1)"]}}
JSON
  echo "[{\"Config\": \"config.json\", \"RepoTags\": [\"$BUSYBOX_IMAGE\"], \"Layers\": [\"layer.tar\"]}]" >"$dir/manifest.json"
  tar -C "$dir" -cf "$1" manifest.json config.json layer.tar
  rm -r "$dir"
}

builder() {
  buildah --root "$LAB_TOOLS/buildah/store" --runroot "$LAB_TOOLS/buildah/run" --storage-driver overlay "$@"
}

build_base() {
  ! builder inspect --type image "$BASE_IMAGE" >/dev/null 2>&1 || return 0
  local rootfs=$LAB_TOOLS/base.tar mirror container
  mirror=$(debian_mirror)
  mmdebstrap --quiet --variant=essential --include="$BASE_PACKAGES" \
    --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/man/*' \
    --dpkgopt='path-exclude=/usr/share/locale/*' --dpkgopt=force-unsafe-io bookworm "$rootfs" "$mirror"
  container=$(builder from scratch)
  builder add --quiet "$container" "$rootfs" / >/dev/null
  builder config --env PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin --cmd python3 "$container"
  builder commit --quiet --rm "$container" "$BASE_IMAGE" >/dev/null
  rm "$rootfs"
}

export_image() { # IMAGE TAR NAME
  rm -f "$2"
  builder push --quiet "$1" "docker-archive:$2:$3"
}

write_base_image() { # TAR
  build_base
  export_image "$BASE_IMAGE" "$1" "$(sed -n 's/^ARG BASE_IMAGE=//p' "$here/../Dockerfile")"
}

write_agent_image() { # TAR
  build_base
  # pip in the build trusts what this machine trusts, and uses its index.
  local pip=$LAB_TOOLS/pip index
  install -d -m 700 "$pip"
  cp "${PIP_CERT:-/etc/ssl/certs/ca-certificates.crt}" "$pip/ca.crt"
  printf '[global]\ncert = /etc/xdg/pip/ca.crt\n' >"$pip/pip.conf"
  if index=${PIP_INDEX_URL:-$(python3 -m pip config get global.index-url 2>/dev/null)}; then
    echo "index-url = $index" >>"$pip/pip.conf"
  fi
  builder build --layers --isolation chroot --pull-never --volume "$pip:/etc/xdg/pip:ro" \
    --build-arg BASE_IMAGE="$BASE_IMAGE" --tag localhost/dra-driver:lab "$here/.." >&2
  export_image localhost/dra-driver:lab "$1" dra-driver:lab
}
