"""An operator's commands, run against a simulated node."""

import io
import json
import logging
import os
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from unittest import mock

import pytest

from dra_driver.cli import main
from tests.support.extra_kinds import kinds_of


def command(rig, name, *arguments, flags=True, cluster=True, environ=None, apart=False):
    """With the agent's flags unless told otherwise, and no variable that names another cluster.

    It runs in this process, which is quicker, unless it must be `apart`.
    """
    own = {
        "node-name": rig.name,
        "config": rig.config_file,
        "host-root": rig.host.root,
        "kubelet-dir": rig.kubelet.root,
        "cdi-dir": rig.cdi_dir,
    }
    given = [f"--{flag}={value}" for flag, value in own.items() if flags]
    given += [f"--kubeconfig={rig.kubeconfig}"] if cluster and rig.api else []
    words = [name, *given, *arguments]
    env = {"PATH": os.environ["PATH"], "HOME": str(rig.root), **(environ or {})}
    if apart:
        return subprocess.run([*rig.program, *words], env=env, text=True, capture_output=True)
    with (
        kinds_of(rig.program, env),
        mock.patch.dict(os.environ, env, clear=True),
        mock.patch.object(sys, "argv", ["dra-driver", *words]),
        # A command mutes the agent's loggers, which an agent in a thread shares with it.
        mock.patch.object(logging.getLogger("dra_driver.agent"), "setLevel"),
        redirect_stdout(io.StringIO()) as out,
        redirect_stderr(io.StringIO()) as err,
        pytest.raises(SystemExit) as end,
    ):
        main()
    return subprocess.CompletedProcess(words, end.value.code, out.getvalue(), err.getvalue())


def report(rig, *arguments, **options):
    done = command(rig, *arguments, "-o", "json", **options)
    assert done.stdout, done.stderr
    return json.loads(done.stdout)


def every_file(root):
    """Enough about a tree to tell whether anything in it was made, removed or written."""
    return {
        path: (found.st_ino, found.st_mtime_ns, found.st_size)
        for path in root.rglob("*")
        if (found := path.lstat())
    }
