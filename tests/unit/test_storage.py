"""The promises that the rest of the agent builds on."""

import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dra_driver.infra import files
from dra_driver.infra.locks import Locks
from dra_driver.infra.projection import project

NAMES = st.sampled_from(["a", "b", "ready", "files/a", "files/.b"])
CONTENTS = st.dictionaries(NAMES, st.sampled_from([b"", b"1", b"22"]))


def visible(directory):
    top = [directory / name for name in os.listdir(directory) if not name.startswith("..")]
    paths = [path for one in top for path in (one.iterdir() if one.is_dir() else [one])]
    return {str(path.relative_to(directory)): path.read_bytes() for path in paths}


@settings(max_examples=50)
@given(st.lists(CONTENTS, min_size=1, max_size=4))
def test_a_projection_shows_exactly_its_last_contents_and_keeps_one_version(updates):
    with tempfile.TemporaryDirectory() as name:
        for contents in updates:
            project(Path(name), {"files": None, **contents})

            assert visible(Path(name)) == contents
            assert sum(entry.startswith("..") for entry in os.listdir(name)) == 2


def test_an_update_that_fails_half_way_shows_none_of_itself(tmp_path):
    project(tmp_path, {"a": b"old", "b": b"old"})

    with pytest.raises(FileNotFoundError):
        project(tmp_path, {"a": b"new", "b": b"new", "c": tmp_path / "absent"})

    assert visible(tmp_path) == {"a": b"old", "b": b"old"}


def test_nothing_is_written_when_nothing_changed(tmp_path):
    def write():
        project(tmp_path / "projected", {"a": b"1"})
        files.replace(tmp_path / "plain", b"1")
        return os.readlink(tmp_path / "projected/..data"), (tmp_path / "plain").stat().st_ino

    assert write() == write()


def test_a_planted_symlink_is_replaced_and_not_followed(tmp_path):
    victim = tmp_path / "victim"
    victim.write_text("keep")
    for name in ("file", "file.tmp"):
        (tmp_path / name).symlink_to(victim)

    files.replace(tmp_path / "file", b"new")

    assert (victim.read_text(), (tmp_path / "file").read_text()) == ("keep", "new")


def test_a_lock_excludes_only_its_own_name(tmp_path):
    ours, theirs = Locks(tmp_path / "locks"), Locks(tmp_path / "locks")

    with ours.holding("claim a"):
        assert theirs.attempt("claim a") is None
        theirs.attempt("claim b").release()
        assert ours.attempt("claim a") is None
    theirs.attempt("claim a").release()
