"""`migrate --workloads --in-place` touches only the files that it is given."""

import os
import resource
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from dra_driver.infra.files import rewrite
from tests.support.migration import run_migrate
from tests.unit.migration.test_command import WORKLOAD

TEXT = yaml.safe_dump(WORKLOAD)


def contents(directory):
    return {path.name: path.read_text() for path in directory.iterdir()}


@pytest.mark.parametrize("name", ["p.yaml", "p" * 250])
@pytest.mark.parametrize("make", [Path.symlink_to, Path.hardlink_to])
def test_the_users_other_files_stay_as_they_are(tmp_path, name, make):
    file = tmp_path / name
    for path in (file, tmp_path / f"{name}.tmp", tmp_path / "notes"):
        path.write_text(TEXT)
    make(tmp_path / f"{name}~", tmp_path / "notes")
    (tmp_path / "backup").hardlink_to(file)
    before = contents(tmp_path)

    assert run_migrate("--workloads", "-i", file).returncode == 0

    assert "ResourceClaimTemplate" in file.read_text()
    assert contents(tmp_path) | {name: TEXT} == before


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_root_leaves_the_file_with_its_owner(tmp_path):
    file = tmp_path / "p.yaml"
    file.write_text(TEXT)
    os.chown(file, 1234, 5678)
    os.utime(file, (0, 0))

    run_migrate("--workloads", "-i", file)

    assert (file.stat().st_uid, file.stat().st_gid) == (1234, 5678)
    assert file.stat().st_mtime > 0


def test_a_write_that_fails_halfway_loses_nothing_and_names_what_was_done(tmp_path):
    small, large = tmp_path / "small.yaml", tmp_path / "large.yaml"
    small.write_text(TEXT)
    large.write_text(text := TEXT + "# padding\n" * 1000)
    program = Path(sys.executable).with_name("dra-driver")

    done = subprocess.run(
        [program, "migrate", "--workloads", "-i", small, large],
        env={"PYTHONDONTWRITEBYTECODE": "1"},
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)),
    )

    assert done.returncode == 1
    assert f"{large}: can't be written: File too large. Already rewritten: {small}" in done.stderr
    assert contents(tmp_path) == {"small.yaml": small.read_text(), "large.yaml": text}


def test_a_pipe_is_not_replaced_by_a_file(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")

    with pytest.raises(OSError, match="not a regular file"):
        rewrite(pipe, b"text")

    assert pipe.is_fifo()
