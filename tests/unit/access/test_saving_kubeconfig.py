"""A renewed token is saved without risk to the rest of the kubeconfig."""

import resource

import yaml

from dra_driver.kube.kubeconfig import Entry


def test_a_disk_that_fills_leaves_the_kubeconfig_whole(tmp_path):
    file = tmp_path / "config"
    file.write_text("users: []\n")
    file.chmod(0o600)
    entry = Entry({}, {"users": ["x" * 8192]}, file)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
    try:
        entry.save()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (list(tmp_path.iterdir()), file.read_text()) == ([file], "users: []\n")

    entry.save()
    assert yaml.safe_load(file.read_text()) == entry.document
    assert file.stat().st_mode & 0o777 == 0o600
