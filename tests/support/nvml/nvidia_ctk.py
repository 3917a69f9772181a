#!/usr/bin/env python3
"""A stand-in for `nvidia-ctk cdi generate`, which describes what is under its --driver-root."""

import argparse
import json
import re
import sys
from pathlib import Path

if sys.argv[1] == "hook":  # run by the container runtime
    Path(__file__).with_name(f"ran-{sys.argv[2]}").touch()
    sys.exit()

parser = argparse.ArgumentParser()
parser.add_argument("command", nargs=2, choices=["cdi", "generate"])
parser.add_argument("--format", choices=["json"], required=True)
parser.add_argument("--driver-root", type=Path, required=True)
parser.add_argument("--dev-root", type=Path, required=True)
parser.add_argument("--nvidia-cdi-hook-path", required=True)
parser.add_argument("--feature-flag", action="append", default=[])
parser.add_argument("--library-search-path", type=Path, action="append", default=[])
parser.add_argument("--csv.file", action="append")
given = parser.parse_args()
root = given.driver_root
description = (root / "usr/lib64/nvml.description").read_text()
if re.search(r"^gpu\d+\.fail=", description, re.MULTILINE):
    sys.exit("failed to generate CDI spec: GPU is lost")


def node(path):
    return {"path": path, "hostPath": f"{given.dev_root}{path}", "major": 195, "fileMode": 0o20666}


def mount(path):
    options = ["ro", "nosuid", "nodev", "rbind", "rprivate"]
    return {
        "hostPath": str(path),
        "containerPath": f"/{path.relative_to(root)}",
        "options": options,
    }


def hook(*arguments):
    program = given.nvidia_cdi_hook_path
    return {
        "hookName": "createContainer",
        "path": program,
        "args": ["nvidia-ctk", "hook", *arguments],
    }


def gpu(index, minor):
    nodes = [f"/dev/nvidia{minor}", f"/dev/dri/card{minor}"]
    present = [node(path) for path in nodes if Path(f"{given.dev_root}{path}").exists()]
    return {"name": index, "containerEdits": {"deviceNodes": present}}


libraries = sorted(root.glob("usr/lib64/lib*.so.*.*"))
sockets = root.glob("run/nvidia-persistenced/socket")
gpus = re.findall(r"^gpu(\d+)\.minor=(\d+)$", description, re.MULTILINE)
common = {
    "env": ["NVIDIA_VISIBLE_DEVICES=void"],
    "deviceNodes": [node("/dev/nvidiactl")],
    "mounts": [mount(path) for path in (*libraries, *sockets)],
    "hooks": [
        hook("create-symlinks", "--link", f"{libraries[0].name}::/usr/lib64/libcuda.so.1"),
        hook("update-ldcache", "--folder", "/usr/lib64"),
    ],
}
if "disable-ipc-discoverer" in given.feature_flag:
    common["mounts"] = [mount(path) for path in libraries]
spec = {"cdiVersion": "0.5.0", "kind": "nvidia.com/gpu", "containerEdits": common}
print('level=info msg="Auto-detected mode as nvml"', file=sys.stderr)
json.dump(spec | {"devices": [gpu(*pair) for pair in gpus]}, sys.stdout)
