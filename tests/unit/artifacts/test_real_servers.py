"""Whatever real servers make of an address, a namespace gets no file that is kept for others."""

import itertools
import shutil
import subprocess
import sys

import pytest

from dra_driver.domains.artifacts.spec import ArtifactError
from dra_driver.testing.node import wait_for
from tests.support.needs import lacks
from tests.support.rig import free_port, page
from tests.unit.artifacts.test_sources import sources

NGINX = """
daemon off; master_process off; pid pid; events {{}}
http {{
  access_log off;
  client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp;
  uwsgi_temp_path tmp; scgi_temp_path tmp;
  server {{ listen 127.0.0.1:{files}; root files; }}
  # A common mistake in a proxy, by which each path is decoded twice.
  server {{ listen 127.0.0.1:{proxy}; location / {{ proxy_pass http://127.0.0.1:{files}$uri; }} }}
}}
"""
SEPARATORS = ["/", "//", "%2F", "%252f", "/./", "/%2e/", "/.%2F", "/x/../", "/x/..%2F", ";/", "%5C"]


@pytest.fixture(params=["nginx", "nginx behind a proxy", "python"])
def port(request, tmp_path):
    for name in ("open", "secret"):
        (tmp_path / "files/ci" / name).mkdir(parents=True)
        (tmp_path / "files/ci" / name / "disk").write_text(name)
    files, proxy = free_port(), free_port()
    if request.param == "python":
        command = [sys.executable, "-m", "http.server", "-b127.0.0.1", "-dfiles", str(files)]
    else:
        nginx = shutil.which("nginx") or shutil.which("/usr/sbin/nginx") or lacks("needs nginx")
        (tmp_path / "conf").write_text(NGINX.format(files=files, proxy=proxy))
        command = [nginx, "-p", tmp_path, "-c", "conf", "-e", "stderr"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) as server:
        try:
            wait_for("the server", lambda: page(files, "/ci/open/disk")[0] == 200)
            yield proxy if "proxy" in request.param else files
        finally:
            server.terminate()


def test_no_spelling_that_the_server_takes_for_a_reserved_file_is_permitted(port):
    site = f"http://127.0.0.1:{port}"
    listed = sources({"prefix": site}, {"prefix": f"{site}/ci/secret/", "namespaces": ["a"]})
    permitted, refused = [], []

    for first, name, second in itertools.product(
        SEPARATORS, ["open", "secret", "%73ecret", "%2573ecret"], SEPARATORS
    ):
        path = f"/ci{first}{name}{second}disk"
        try:
            requested = listed.permit(site + path, "b").address.requested
        except ArtifactError:
            refused.append(page(port, path)[1])
        else:
            permitted.append(page(port, requested.removeprefix(site))[1])

    assert "secret" not in permitted
    assert "secret" in refused
    assert "open" in permitted
