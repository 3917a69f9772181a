"""Each field of a kubeconfig means to us what it means to kubectl."""

import json
import os
import subprocess
import sys
import tempfile
from base64 import b64encode, urlsafe_b64encode

import pytest
import yaml

from dra_driver.kube.credentials import credential_source
from dra_driver.model.errors import DriverError, InputError
from tests.support.gateways import recording_server

ALICE = {"client-certificate": "alice.crt", "client-key": "alice.key"}


def embedded(path):
    return b64encode(path.read_bytes()).decode()


def basic(login):
    return f"Basic {b64encode(login.encode()).decode()}"


def id_token(expiry):
    claims = urlsafe_b64encode(json.dumps({"exp": expiry}).encode()).decode().rstrip("=")
    return f"e30.{claims}.signature"


def oidc(issuer, token, **more):
    config = {"idp-issuer-url": f"https://{issuer.address}", "client-id": "kubectl"}
    return {"auth-provider": {"name": "oidc", "config": config | {"id-token": token} | more}}


@pytest.mark.parametrize(
    ("user", "authorization", "certificate"),
    [
        ({"tokenFile": "token"}, "Bearer from-file", None),
        ({"tokenFile": "token", "token": "stale"}, "Bearer from-file", None),
        ({"tokenFile": "token", "token": ""}, "Bearer from-file", None),
        ({"tokenFile": "absent", "token": "written"}, "Bearer written", None),
        ({"username": "zoë", "password": "пароль"}, basic("zoë:пароль"), None),
        ({"username": "alice"}, basic("alice:"), None),
        (ALICE, None, "alice"),
        (ALICE | {"client-key-data": "", "exec": None, "token": "too"}, "Bearer too", "alice"),
    ],
)
def test_each_way_to_log_in(reach, kubeconfig, tls_server, user, authorization, certificate):
    (kubeconfig.directory / "token").write_text("from-file\r\n")

    reach(kubeconfig(user=user))

    request = tls_server.received[-1]
    assert (request.headers["Authorization"], request.certificate) == (authorization, certificate)


def test_embedded_keys_leave_no_file_and_keep_their_connections(
    kubeconfig, certificates, tmp_path, monkeypatch
):
    user = {f"{field}-data": embedded(certificates / file) for field, file in ALICE.items()}
    monkeypatch.setattr(tempfile, "tempdir", str(scratch := tmp_path / "scratch"))
    scratch.mkdir()
    source = credential_source(str(kubeconfig(user=user)), {})

    assert source().tls is source().tls
    assert list(scratch.iterdir()) == []


def test_a_path_is_relative_to_the_file_that_has_it(reach, kubeconfig, tls_server, tmp_path):
    for name in ALICE.values():
        (kubeconfig.directory / name).rename(tmp_path / name)
    (tmp_path / "users").write_text(json.dumps({"users": [{"name": "lab", "user": ALICE}]}))
    (tmp_path / "comment").write_text("# Nothing yet.\n")

    reach(f"{tmp_path}/comment:{tmp_path}/users:{kubeconfig()}")

    assert tls_server.received[-1].certificate == "alice"


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: json.dumps(yaml.safe_load(text), indent="\t").encode(),
    ],
    ids=["bom-crlf", "utf-16", "json-with-tabs"],
)
def test_a_file_reads_the_same_however_it_was_saved(reach, kubeconfig, tls_server, save):
    file = kubeconfig()
    file.write_bytes(save(file.read_text()))

    reach(file)

    assert tls_server.received[-1].headers["Authorization"] == "Bearer secret"


def test_a_file_may_have_a_colon_in_its_name(visit, kubeconfig):
    assert visit(kubeconfig().rename(kubeconfig.directory / "arn:aws:eks")) == "v1.36.0"


def test_impersonation_sends_the_user_uid_groups_and_extras(reach, kubeconfig, tls_server):
    user = {"token": "secret", "as": "zoë", "as-uid": "7", "as-groups": ["dev", "ops"]}
    user["as-user-extra"] = {"example.com/scope": ["read", "list"]}

    reach(kubeconfig(user=user))

    headers = tls_server.received[-1].headers
    assert headers["Impersonate-User"].encode("latin-1").decode() == "zoë"
    assert headers["Impersonate-Uid"] == "7"
    assert headers.get_all("Impersonate-Group") == ["dev", "ops"]
    assert headers.get_all("Impersonate-Extra-example.com%2Fscope") == ["read", "list"]


@pytest.mark.parametrize("disabled", [False, True])
def test_gzip_is_accepted_unless_compression_is_disabled(reach, kubeconfig, tls_server, disabled):
    reach(kubeconfig({"disable-compression": disabled}))

    accepted = tls_server.received[-1].headers.get_all("Accept-Encoding", [])
    assert ("gzip" in ",".join(accepted)) is not disabled


@pytest.mark.parametrize(
    "cluster",
    [
        {"tls-server-name": "api.test"},
        {"certificate-authority": "server.crt"},
        {"certificate-authority": None, "insecure-skip-tls-verify": True},
        {"certificate-authority-data": "", "proxy-url": "", "disable-compression": True},
    ],
)
def test_each_way_to_trust_a_server(reach, kubeconfig, tls_server, cluster):
    reach(kubeconfig(cluster))

    assert tls_server.received


@pytest.mark.parametrize(
    "cluster",
    [
        {"tls-server-name": "other.test"},
        {"certificate-authority": "other-ca.crt"},
        {"certificate-authority": None},
        {"certificate-authority": None, "insecure-skip-tls-verify": "false"},
    ],
)
def test_a_server_that_is_not_trusted_gets_no_token(reach, kubeconfig, tls_server, cluster):
    with pytest.raises(DriverError, match=r"certificate|insecure-skip-tls-verify"):
        reach(kubeconfig(cluster))

    assert not tls_server.received


def test_the_systems_authorities_count_if_none_is_named(reach, kubeconfig, tls_server, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(kubeconfig.directory / "ca.crt"))

    reach(kubeconfig({"certificate-authority": None, "tls-server-name": "127.0.0.1"}))

    assert tls_server.received


@pytest.mark.parametrize("prefix", ["/k8s/clusters/c-1", "/k8s/clusters/c-1/?from=ui#top"])
def test_a_servers_path_comes_before_each_request(reach, kubeconfig, tls_server, prefix):
    reach(kubeconfig({"server": f"https://{tls_server.address}{prefix}"}))

    assert tls_server.received[-1].path.partition("?")[0] == "/k8s/clusters/c-1/version"


def test_a_server_with_no_scheme_is_plain_http(reach, kubeconfig):
    with recording_server() as plain:
        reach(kubeconfig({"server": plain.address}))

    assert plain.received


def test_a_login_in_the_servers_url_is_basic_authentication(reach, kubeconfig, tls_server):
    reach(kubeconfig({"server": f"https://alice:secret@{tls_server.address}"}, ALICE))

    assert tls_server.received[-1].headers["Authorization"] == basic("alice:secret")


def test_a_redirect_is_named(visit, kubeconfig, tls_server):
    tls_server.redirect = f"https://{tls_server.address}/moved"

    with pytest.raises(DriverError, match=f'redirects to "{tls_server.redirect}"'):
        visit(kubeconfig())


def test_an_oidc_token_is_used_until_it_expires_and_then_renewed_and_saved(
    reach, kubeconfig, tls_server, certificates
):
    fresh = id_token(2**33)
    reach(kubeconfig(user=oidc(tls_server, fresh)))
    assert tls_server.received[-1].headers["Authorization"] == f"Bearer {fresh}"

    with recording_server(certificates / "oidc.crt") as issuer:
        issuer.answer = {"token_endpoint": f"https://{issuer.address}/token", "access_token": "a"}
        issuer.answer |= {"id_token": (renewed := id_token(2**34)), "refresh_token": "second"}
        more = {
            "refresh-token": "first",
            "idp-certificate-authority": f"{certificates}/oidc-ca.crt",
        }
        reach(file := kubeconfig(user=oidc(issuer, id_token(1), **more)))

    assert tls_server.received[-1].headers["Authorization"] == f"Bearer {renewed}"
    saved = yaml.safe_load(file.read_text())["users"][0]["user"]["auth-provider"]["config"]
    assert (saved["id-token"], saved["refresh-token"]) == (renewed, "second")


def test_an_oidc_issuer_that_is_not_trusted_is_asked_nothing(reach, kubeconfig, tls_server):
    with pytest.raises(DriverError, match="certificate"):
        reach(kubeconfig(user=oidc(tls_server, id_token(1), **{"refresh-token": "first"})))

    assert not tls_server.received


def test_a_usual_kubeconfig_is_read_without_the_kubernetes_package(kubeconfig):
    program = (
        "import sys; from dra_driver.kube.credentials import credential_source; "
        "print(credential_source(sys.argv[1], {})().authorization, 'kubernetes' in sys.modules)"
    )

    said = subprocess.check_output([sys.executable, "-c", program, kubeconfig()], text=True)

    assert said == "Bearer secret False\n"


def test_an_auth_provider_that_we_lack_is_named(visit, kubeconfig):
    with pytest.raises(DriverError, match=r'auth-provider "azure" gave no token .* exec plugin'):
        visit(kubeconfig(user={"auth-provider": {"name": "azure"}}))


@pytest.mark.parametrize(
    ("cluster", "user", "words"),
    [
        ({"server": ""}, None, 'no server for cluster "lab"'),
        ({"server": "ftp://127.0.0.1"}, None, "should be like https://HOST:PORT"),
        ({"certificate-authority": "absent.crt"}, None, f"kube{os.sep}absent.crt"),
        ({}, ALICE | {"client-key": "server.key"}, "they are no pair"),
        ({}, {"tokenFile": "absent"}, f"kube{os.sep}absent"),
        ({"disable-compression": "yes"}, None, "wrong type: .*disable-compression"),
        ({}, {"as-groups": ["dev"]}, "as-groups without `as`"),
        ({}, {"as": "a\nb"}, "control character"),
        ({}, {"token": "a\nb"}, "line break"),
        ({}, {"exec": {"command": "true"}}, "needs exec.apiVersion"),
    ],
)
def test_a_field_that_can_not_work_is_named(visit, kubeconfig, cluster, user, words):
    with pytest.raises(InputError, match=words):
        visit(kubeconfig(cluster, user))
