#!/usr/bin/env python3
"""A stand-in for `nvidia-ctk cdi generate`, which describes what is under its --driver-root.

Like release 1.20.0, it follows links in its own root, leaves out the nodes that it does not find,
and fails if that leaves a GPU with none.
"""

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
searched = given.library_search_path or [root / "usr/lib64", root / "lib64", root]
if not (found := [path for path in searched if (path / "libnvidia-ml.so.1").exists()]):
    sys.exit("failed to initialize NVML: ERROR_LIBRARY_NOT_FOUND")
directory = (found[0] / "libnvidia-ml.so.1").resolve().parent
folder = f"/{directory.relative_to(root)}"
description = (directory / "nvml.description").read_text()
if re.search(r"^gpu\d+\.fail=", description, re.MULTILINE):
    sys.exit("failed to generate CDI spec: GPU is lost")


def nodes(*paths):
    return [
        {"path": path, "hostPath": f"{given.dev_root}{path}", "major": 195, "fileMode": 0o20666}
        for path in paths
        if Path(f"{given.dev_root}{path}").exists()
    ]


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
    if not (present := nodes(f"/dev/nvidia{minor}", f"/dev/dri/card{minor}")):
        sys.exit(f'failed add device "{index}": invalid device, empty device edits')
    return {"name": index, "containerEdits": {"deviceNodes": present}}


libraries = sorted(directory.glob("lib*.so.*.*"))
sockets = root.glob("run/nvidia-persistenced/socket")
gpus = re.findall(r"^gpu(\d+)\.minor=(\d+)$", description, re.MULTILINE)
common = {
    "env": ["NVIDIA_VISIBLE_DEVICES=void"],
    "deviceNodes": nodes("/dev/nvidiactl"),
    "mounts": [mount(path) for path in (*libraries, *sockets)],
    "hooks": [
        hook("create-symlinks", "--link", f"{libraries[0].name}::{folder}/libcuda.so.1"),
        hook("enable-cuda-compat"),
        hook("update-ldcache", "--folder", folder),
        hook("disable-device-node-modification"),
        hook("update-application-profile"),
    ],
}
if "disable-ipc-discoverer" in given.feature_flag:
    common["mounts"] = [mount(path) for path in libraries]
spec = {"cdiVersion": "0.5.0", "kind": "nvidia.com/gpu", "containerEdits": common}
print('level=info msg="Auto-detected mode as nvml"', file=sys.stderr)
json.dump(spec | {"devices": [gpu(*pair) for pair in gpus]}, sys.stdout)
