"""A request goes through the proxy that kubectl would use, and no other.

No name here is looked up: either a test's own proxy receives it, or only the choice is tested.
"""

import pytest

from dra_driver.kube.credentials import credential_source
from dra_driver.model.errors import DriverError, InputError
from tests.support.gateways import proxy
from tests.support.rig import free_port

PROXY = "http://127.0.0.1:3128"
SERVER = "https://api.test:6443"


@pytest.fixture
def chosen(kubeconfig):
    def choose(server, environ, **cluster):
        credentials = credential_source(str(kubeconfig({"server": server, **cluster})), environ)()
        return credentials.proxy and str(credentials.proxy)

    return choose


@pytest.mark.parametrize(
    ("server", "no_proxy", "is_exempt"),
    [
        (SERVER, "other.test, API.test ", True),
        (SERVER, "test", True),
        (SERVER, ".test", True),
        (SERVER, "*.test", True),
        (SERVER, "other.test,*", True),
        (SERVER, "api.test:6443", True),
        ("https://api.test", ".test:443", True),
        (SERVER, "api.test:443", False),
        (SERVER, ".api.test", False),
        (SERVER, "pi.test", False),
        (SERVER, ",,:6443,/,[,192.0.2.0/24,api.*", False),
        ("https://192.0.2.7:6443", "192.0.2.1/24", True),
        ("https://192.0.2.7:6443", "192.0.2.7:6443", True),
        ("https://192.0.2.7:6443", "192.0.2.8/29,192.0.2.70,192.0.2.7:443,2001:db8::/32", False),
        ("https://[2001:db8::7]:6443", "2001:db8::/32", True),
        ("https://[2001:db8::7]:6443", "2001:DB8:0::7", True),
        ("https://[2001:db8::7]:6443", "[2001:db8::7]:6443", True),
        ("https://[2001:db8::7]:6443", "[2001:db8::7]:443", False),
        ("https://localhost:6443", "", True),
        ("https://127.3.2.1:6443", "", True),
        ("https://[::1]:6443", "", True),
    ],
)
def test_no_proxy_has_the_rules_of_go(chosen, server, no_proxy, is_exempt):
    environ = {"HTTPS_PROXY": PROXY, "NO_PROXY": no_proxy}

    assert chosen(server, environ) == (None if is_exempt else PROXY)


@pytest.mark.parametrize(
    ("server", "environ", "expected"),
    [
        (SERVER, {"https_proxy": "127.0.0.1:3128", "HTTPS_PROXY": ""}, PROXY),
        (SERVER, {"https_proxy": "http://127.0.0.1:1", "HTTPS_PROXY": PROXY}, PROXY),
        (SERVER, {"HTTPS_PROXY": PROXY, "no_proxy": "api.test"}, None),
        (SERVER, {"HTTPS_PROXY": PROXY, "no_proxy": "api.test", "NO_PROXY": "other"}, PROXY),
        (SERVER, {"HTTP_PROXY": PROXY, "ALL_PROXY": PROXY}, None),
        ("http://api.test", {"HTTPS_PROXY": PROXY}, None),
    ],
)
def test_the_variable_is_chosen_by_scheme_and_upper_case_first(chosen, server, environ, expected):
    assert chosen(server, environ) == expected


def test_the_kubeconfigs_proxy_applies_whatever_the_variables_say(chosen):
    environ = {"HTTPS_PROXY": "http://127.0.0.1:1", "NO_PROXY": "*"}

    assert chosen("https://localhost", environ, **{"proxy-url": PROXY}) == PROXY


def test_a_proxy_that_we_lack_is_named_without_its_password(chosen):
    with pytest.raises(InputError, match=r'^https_proxy "127.0.0.1:1080" should be an http://'):
        chosen(SERVER, {"https_proxy": "socks4://alice:secret@127.0.0.1:1080"})


def test_a_cluster_on_loopback_is_reached_directly(reach, kubeconfig, tls_server, monkeypatch):
    with proxy("http", tls_server) as unused:
        monkeypatch.setenv("HTTPS_PROXY", f"http://{unused.address}")
        reach(kubeconfig())

    assert (bool(tls_server.received), unused.tunnels) == (True, [])


@pytest.mark.parametrize("setting", ["proxy-url", "HTTPS_PROXY"])
@pytest.mark.parametrize("scheme", ["http", "https", "socks5"])
def test_each_kind_of_proxy_gets_the_name_and_its_login(
    reach, kubeconfig, tls_server, certificates, monkeypatch, scheme, setting
):
    cluster = {"server": "https://tunnel.test:6443", "tls-server-name": "api.test"}
    with proxy(scheme, tls_server, certificates / "server.crt") as gateway:
        url = f"{scheme}://alice:p%40ss@{gateway.address}"
        if setting == "proxy-url":
            cluster[setting] = url
        else:
            monkeypatch.setenv(setting, url)
        reach(kubeconfig(cluster))

    assert set(gateway.tunnels) == {("tunnel.test:6443", "alice:p@ss")}
    headers = tls_server.received[-1].headers
    assert (headers["Authorization"], headers["Proxy-Authorization"]) == ("Bearer secret", None)


def test_no_token_crosses_a_network_in_the_clear(reach, kubeconfig, tls_server, monkeypatch):
    with proxy("http", tls_server) as gateway:
        monkeypatch.setenv("http_proxy", gateway.address)
        reach(kubeconfig({"server": "api.test:8080"}))

    assert gateway.received[-1].path.startswith("http://api.test:8080/version")
    assert gateway.received[-1].headers["Authorization"] is None


@pytest.mark.parametrize("scheme", ["http", "socks5"])
@pytest.mark.parametrize("is_up", [True, False])
def test_a_proxy_that_refuses_is_named(visit, kubeconfig, tls_server, scheme, is_up):
    with proxy(scheme, tls_server) as gateway:
        gateway.status = 407
        address = gateway.address if is_up else f"127.0.0.1:{free_port()}"
        with pytest.raises(DriverError) as raised:
            visit(kubeconfig({"server": SERVER, "proxy-url": f"{scheme}://al:secret@{address}"}))

    assert f"{SERVER} through the proxy {scheme}://{address}: " in str(raised.value)
    assert "secret" not in str(raised.value)
