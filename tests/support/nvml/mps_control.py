#!/usr/bin/env python3
"""A stand-in for nvidia-cuda-mps-control: the daemon with -f, and otherwise its client."""

import json
import os
import socket
import sys
from pathlib import Path

os.chdir(os.environ["CUDA_MPS_PIPE_DIRECTORY"])  # the whole path may be too long for a socket
channel = socket.socket(socket.AF_UNIX)

if sys.argv[1:] != ["-f"]:
    if channel.connect_ex("control"):
        sys.exit("Cannot find MPS control daemon process")
    channel.sendall(sys.stdin.buffer.read())
    print(channel.recv(100).decode())
    sys.exit()

Path("control").unlink(missing_ok=True)
channel.bind("control")
channel.listen()
channel.settimeout(0.5)
state = {
    "pid": os.getpid(),
    "gpus": os.environ["CUDA_VISIBLE_DEVICES"].split(","),
    "libraries": sorted(os.listdir(os.environ["LD_LIBRARY_PATH"])),
    "threads": 100.0,
    "memory": {},
}
parent = os.getppid()
while os.getppid() == parent:  # as it would end with its container
    try:
        client, _ = channel.accept()
    except TimeoutError:
        continue
    with client:
        match client.recv(200).decode().split():
            case ["quit"]:
                break
            case ["set_default_device_pinned_mem_limit", gpu, limit]:
                state["memory"][gpu] = limit
            case ["set_default_active_thread_percentage", percentage]:
                state["threads"] = float(percentage)
        Path("draft").write_text(json.dumps(state))
        Path("draft").rename("state.json")
        client.sendall(str(state["threads"]).encode())
