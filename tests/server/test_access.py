import psutil
import pytest
import trustme

from flawline_client import Client, FlawlineError, Tls

FREE = "127.0.0.1:0"


@pytest.fixture
def authority(tmp_path):
    def make(name):
        ca, files = trustme.CA(), [tmp_path / f"{name}.{kind}" for kind in ("ca", "crt", "key")]
        issued = ca.issue_cert("127.0.0.1")
        for blob, path in zip((ca.cert_pem, issued.cert_chain_pems[0], issued.private_key_pem), files, strict=True):
            blob.write_to_path(path)
        return Tls(*files)

    return make


def outcome(server, tls, scan):
    with Client(server.address, tls=tls, timeout_s=60) as client:
        result = client.inspect(scan)
    return result.cause or result.verdict


@pytest.mark.slow
def test_tls_needs_a_client_that_trusts_the_server(serve, flawline, authority, good):
    plant, stranger = authority("plant"), authority("stranger")
    server = serve("demo", "--tls-cert", plant.certificate, "--tls-key", plant.key)
    assert [outcome(server, tls, good) for tls in (Tls(plant.ca), Tls(stranger.ca), None)] == [
        "OK",
        *["connection"] * 2,
    ]
    assert "demo" in flawline("models", "--server", server.address, "--tls-ca", plant.ca).stdout


@pytest.mark.slow
def test_mutual_tls_needs_a_certificate_from_the_plant(serve, authority, good):
    plant, stranger = authority("plant"), authority("stranger")
    server = serve("demo", "--tls-cert", plant.certificate, "--tls-key", plant.key, "--tls-ca", plant.ca)
    clients = plant, Tls(plant.ca), Tls(plant.ca, stranger.certificate, stranger.key)
    assert [outcome(server, tls, good) for tls in clients] == ["OK", "connection", "connection"]


def test_a_key_that_does_not_match_is_named_at_once(authority):
    plant, stranger = authority("plant"), authority("stranger")
    with pytest.raises(FlawlineError, match=r"stranger\.key"):
        Client(tls=Tls(plant.ca, plant.certificate, stranger.key))


def test_listening_beyond_loopback_needs_tls_or_consent(flawline):
    assert "--insecure" in flawline("serve", "demo", "--listen", "0.0.0.0:0", status=2).stderr


def test_the_default_addresses_are_on_loopback(flawline, server, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    text = flawline("serve", "--help").stdout
    assert "127.0.0.1:50051" in text
    assert "127.0.0.1:9464" in text
    listening = [c.laddr.ip for c in psutil.Process(server.process.pid).net_connections() if c.status == "LISTEN"]
    assert [ip.removeprefix("::ffff:") for ip in listening] == ["127.0.0.1"] * 3


def test_a_port_in_use_is_an_error(flawline, server):
    metrics = server.metrics_url.split("/")[2]
    assert "--listen" in flawline("serve", "demo", "--listen", server.address, "--metrics", FREE, status=2).stderr
    assert "--metrics" in flawline("serve", "demo", "--listen", FREE, "--metrics", metrics, status=2).stderr
