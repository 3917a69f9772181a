"""One download, from a real HTTP server onto a real disk, and the room that is made for it."""

import errno
import os
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from dra_driver.domains.artifacts import claims, download
from dra_driver.domains.artifacts.cache import ArtifactCache, Key
from dra_driver.domains.artifacts.settings import ArtifactSettings
from dra_driver.domains.artifacts.spec import Artifact, ArtifactError
from dra_driver.infra.schema import validate
from dra_driver.infra.state import DriverState
from dra_driver.model.claims import ObjectRef
from tests.support.file_server import File, file_server
from tests.support.gateways import issue_certificate

CONTENT = random.Random(1).randbytes(1_000_000)
UID = "0f8fad5b-d9cb-469f-a165-70867728950e"


class Node:
    def __init__(self, directory, images):
        self.cache, self.images = ArtifactCache(DriverState(directory)), images
        self.cache.root.parent.mkdir(parents=True)
        self.configure()

    def configure(self, source=None, **settings):
        sources = [{"prefix": f"{self.images.url}/ci/"} | (source or {})]
        usual = {"sources": sources, "minFreePercent": 0}
        self.settings = validate(ArtifactSettings, usual | settings)

    def request(self, artifact, namespace="ci", *, held=False):
        domain, wanted = ObjectRef(namespace, "pool", UID), Artifact(**artifact)
        if held:
            claims.hold(self.cache, UID, domain, [wanted])
        claims.request(self.cache, self.settings, domain, wanted)
        return Key(namespace, wanted.sha256)

    def fetch(self, artifact, namespace="ci", *, held=False):
        key = self.request(artifact, namespace, held=held)
        with ThreadPoolExecutor() as pool:  # a download lowers its thread's priority
            pool.submit(download.Download(self.cache, key, lambda: self.settings).run).result()
        return self.cache.item(key)

    def content(self, artifact):
        item = self.fetch(artifact)
        assert (item.state, item.entry.error) == ("cached", None)
        return self.cache.file(item.key).read_bytes()

    def error(self, artifact):
        item = self.fetch(artifact)
        assert item.state == "failed"
        assert not self.cache.file(item.key).exists()
        return item.entry.error

    def names(self):
        return sorted(item.entry.name for item in self.cache.items())


@pytest.fixture
def node(tmp_path, images, monkeypatch):
    monkeypatch.setattr(download, "_RETRY_WAITS", (0, 0))
    for name in [name for name in os.environ if name.upper().endswith("_PROXY")]:
        monkeypatch.delenv(name)
    return Node(tmp_path, images)


def test_a_broken_connection_is_resumed_for_as_long_as_it_brings_something(node, images):
    artifact = images.add("/ci/disk", CONTENT, break_after=[300_000, 1, 2, 3, 4])

    assert node.content(artifact) == CONTENT
    offsets = (300_000, 300_001, 300_003, 300_006, 300_010)
    assert images.headers("Range") == [None, *(f"bytes={offset}-" for offset in offsets)]


def test_a_server_without_ranges_sends_it_all_again(node, images):
    artifact = images.add("/ci/disk", CONTENT, break_after=[300_000], honours_ranges=False)

    assert node.content(artifact) == CONTENT


def test_a_server_may_send_less_of_a_range_than_was_asked_for(node, images):
    artifact = images.add("/ci/disk", CONTENT, chunked=True, break_after=[1000])
    node.cache.partial_file(node.request(artifact)).write_bytes(CONTENT[:5000])

    assert node.content(artifact) == CONTENT


def test_a_part_that_a_power_cut_damaged_is_downloaded_again(node, images):
    artifact = images.add("/ci/disk", CONTENT)
    node.cache.partial_file(node.request(artifact)).write_bytes(bytes(5000))

    assert node.content(artifact) == CONTENT
    assert images.headers("Range") == ["bytes=5000-", None]


def test_blocks_of_zeros_become_holes(node, images):
    content = b"boot" + bytes(8 * 2**20) + b"data" + bytes(2**20 + 1)
    artifact = images.add("/ci/disk", content, break_after=[12_345])

    assert node.content(artifact) == content
    assert node.fetch(artifact).bytes_on_disk < 100_000


def test_a_stalled_server_is_given_up_and_what_arrived_is_kept(node, images):
    node.configure(stallTimeout="100ms")
    artifact = images.add("/ci/disk", CONTENT, pause_at=2**19)

    assert "nothing came for 0.1 s" in node.error(artifact)
    assert node.cache.items()[0].received == 2**19


@pytest.mark.parametrize(
    ("served", "words"),
    [
        (File(CONTENT[::-1]), "correct its sha256 or url"),
        (File(CONTENT + b"!"), "has 1000001 bytes, and the Domain says 1000000"),
        (File(CONTENT + b"!", chunked=True), "has more than 1000000 bytes"),
        (File(CONTENT[:9], chunked=True), "has 9 bytes, and the Domain says 1000000"),
        (File(status=404), "404 Not Found: check the artifact's url"),
        (File(status=403), "403 Forbidden: check the url, and have the source's headersFile"),
        (File(status=503), "503 Service Unavailable: check the server"),
        (File(status=302, location="/ci/disk"), "redirects it more than 10 times"),
        (File(status=302, location="/private/disk"), "that its source does not list"),
        (File(status=302, location="file:///etc/hostname"), "should start with https://"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_answer_is_named_and_leaves_no_part_of_the_file(node, images, served, words):
    artifact = images.add("/ci/disk", CONTENT)
    images.files["/ci/disk"] = served

    assert words in node.error(artifact)
    assert node.cache.items()[0].bytes_on_disk == 0
    assert {path for path, _ in images.requests} == {"/ci/disk"}


def test_a_failure_backs_off_until_the_domain_is_corrected(node, images):
    artifact = images.add("/ci/disk", CONTENT)
    misspelt = artifact | {"url": f"{images.url}/ci/dsik"}
    node.error(misspelt)

    with pytest.raises(ArtifactError, match=r"404 Not Found.*the next attempt is in \d+ s"):
        node.request(misspelt)
    assert len(images.requests) == 1
    assert node.content(artifact) == CONTENT


def test_headers_go_to_their_source_and_not_where_it_redirects(node, images, tmp_path):
    (tmp_path / "headers").write_text("Authorization: Bearer hunter2\n")
    with file_server() as mirror:
        source = {
            "headersFile": str(tmp_path / "headers"),
            "namespaces": ["ci"],
            "redirects": [f"{mirror.url}/blobs/"],
        }
        node.configure(source)
        on_mirror = mirror.add("/blobs/disk", CONTENT)
        images.files["/ci/disk"] = File(status=301, location="v7")
        images.files["/ci/v7"] = File(status=307, location=f"{on_mirror['url']}?signature=a%2Fb")

        assert node.content(on_mirror | {"url": f"{images.url}/ci/disk"}) == CONTENT
        assert images.headers("Authorization") == ["Bearer hunter2"] * 2
        assert mirror.headers("Authorization") == [None]
        assert mirror.requests[0][0] == "/blobs/disk?signature=a%2Fb"
        assert "is not below any source" in node.error(mirror.add("/blobs/other", b"other"))


def test_https_needs_a_certificate_that_the_source_trusts(node, tmp_path):
    issue_certificate(tmp_path, "ca", usage="keyCertSign")
    issue_certificate(tmp_path, "tls", issuer="ca", names="IP:127.0.0.1", usage="digitalSignature")
    with file_server(tmp_path / "tls.crt") as node.images:
        node.configure()
        assert "have the source's caFile set" in node.error(node.images.add("/ci/a", b"a"))

        node.configure({"caFile": str(tmp_path / "ca.crt")})
        assert node.content(node.images.add("/ci/b", b"b")) == b"b"


def test_a_full_disk_is_named_and_its_space_is_given_back(node, images, monkeypatch):
    def no_space(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fdatasync", no_space)

    assert "No space left on device" in node.error(images.add("/ci/disk", CONTENT * 5))
    assert node.cache.items()[0].bytes_on_disk == 0


def test_a_share_of_the_disk_stays_free(node, images):
    node.configure(minFreePercent=99, nodeLimit="2Ti", namespaceLimit="2Ti")

    with pytest.raises(ArtifactError, match="would leave less than 99% of the node's disk free"):
        node.request(images.add("/ci/disk", CONTENT) | {"size": 2**40})
    assert node.names() == []


def test_room_is_made_from_the_unheld_file_that_was_used_longest_ago(node, images):
    node.configure(nodeLimit=300)
    held, old, used, new = (images.add(f"/ci/{name}", name.encode() * 100) for name in "houn")
    for age, item in enumerate([node.fetch(held, held=True), node.fetch(used), node.fetch(old)]):
        os.utime(node.cache.file(item.key).with_suffix(".json"), (age, age))
    node.fetch(used)

    node.fetch(new)

    assert node.names() == ["h", "n", "u"]


def test_limits_count_unfinished_downloads_and_a_refusal_removes_nothing(node, images):
    node.configure(nodeLimit=450, namespaceLimit=300)
    node.request(images.add("/ci/coming", b"a" * 200), held=True)
    node.fetch(images.add("/ci/spare", b"b" * 50))
    large = images.add("/ci/large", b"c" * 260)

    with pytest.raises(ArtifactError, match="would pass the namespaceLimit of 300 B"):
        node.request(large)
    with pytest.raises(ArtifactError, match="would pass the nodeLimit of 450 B"):
        node.request(large, "other")
    assert node.names() == ["coming", "spare"]


@pytest.mark.parametrize("path", ["/ci/secret/disk", "/ci/secret%2Fdisk", "/ci/SECRET/disk"])
@pytest.mark.parametrize("listed", [[], ["/"], ["/ci/"]])
def test_a_redirect_does_not_lead_into_a_source_that_is_kept_for_others(node, images, path, listed):
    wide = {"prefix": f"{images.url}/ci/", "redirects": [images.url + one for one in listed]}
    node.configure(sources=[wide, {"prefix": f"{images.url}/ci/secret/", "namespaces": ["a"]}])
    artifact = images.add(path, CONTENT) | {"url": f"{images.url}/ci/latest"}
    images.files["/ci/latest"] = File(status=302, location=path)

    assert "the server redirects it to" in node.error(artifact)
    assert [requested for requested, _ in images.requests] == ["/ci/latest"]
