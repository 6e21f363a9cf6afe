import http.client
import os
import shutil
import socket
import ssl
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest
import trustme
from playwright.sync_api import expect, sync_playwright

from flawline.errors import FlawlineError
from flawline_client import Client
from flawline_launcher.processes import fetch
from flawline_net.address import Address
from flawline_net.tls import Tls
from flawline_server.page.process import running_page
from scenes import eventually, with_blot

SAMPLE = Path(__file__).parents[1] / "samples/journal-1"
LOOPBACK = Address("127.0.0.1", 0)
HOSTILE = '<img src=x onerror="document.title=1">&é'
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.mark.slow
def test_a_browser_finds_a_part_and_zooms_to_its_defects(program, serve, good, cracked):
    server = serve("demo")
    with Client(server.address, timeout_s=60) as client:
        for part_id, scan in {"fine": good, "dark": good // 20, HOSTILE: with_blot(cracked.pixels, 0, 300)[0]}.items():
            client.inspect(scan, part_id)
    eventually(lambda: b"defects/0.jpg" in fetch(server.page_url))
    with sync_playwright() as playwright:
        page, asked = playwright.chromium.launch(executable_path=program("chromium"), args=QUIET).new_page(), []
        page.on("request", lambda request: asked.append(request.url))
        page.goto(server.page_url)
        expect(page.locator("tr td:first-child")).to_have_text([HOSTILE, "dark", "fine"])
        expect(page.locator("table")).to_contain_text("ERROR implausible_scan")
        page.get_by_label("Part id").fill(HOSTILE)
        page.get_by_role("button").click()
        expect(page.locator("tr td:first-child")).to_have_text([HOSTILE])
        page.locator("td a").click()
        page.wait_for_load_state()
        expect(page.locator("h1")).to_have_text(f"{HOSTILE}: NOK")
        assert page.evaluate("[...document.images].map(image => image.naturalHeight)") == [3335, 480, 480]
    assert all(url.startswith(server.page_url) for url in asked)


@pytest.fixture(scope="module")
def journal(tmp_path_factory):
    return shutil.copytree(SAMPLE, tmp_path_factory.mktemp("page") / "journal")


@pytest.fixture(scope="module")
def page(journal):
    with running_page(LOOPBACK, journal, None) as address:
        yield address


def ask(address, path="/", method="GET", host=None, context=None):
    place = str(address)
    connection = http.client.HTTPSConnection(place, context=context) if context else http.client.HTTPConnection(place)
    with closing(connection):
        connection.request(method, path, headers={} if host is None else {"Host": host})
        with connection.getresponse() as response:
            response.read()
            return response


@pytest.mark.parametrize(
    ("path", "media_type", "caching"),
    [
        ("/", "text/html; charset=utf-8", "no-store"),
        ("/?part=none%ff", "text/html; charset=utf-8", "no-store"),
        ("/results/3", "text/html; charset=utf-8", "no-store"),
        ("/results/2/scan.jpg", "image/jpeg", "private, max-age=60"),
        ("/results/2/defects/0.jpg", "image/jpeg", "private, max-age=60"),
    ],
)
def test_no_other_site_may_frame_or_embed_an_answer(page, path, media_type, caching):
    response = ask(page, path)
    headers = response.headers
    assert (response.status, headers["Content-Type"], headers["Cache-Control"]) == (200, media_type, caching)
    assert {"default-src 'none'", "frame-ancestors 'none'"} <= set(headers["Content-Security-Policy"].split("; "))
    assert headers["Cross-Origin-Resource-Policy"] == "same-origin"


@pytest.mark.parametrize(
    "path",
    [
        "/results/4",
        "/results/2/",
        "/results/" + "9" * 19,
        "/results/1/scan.jpg",
        "/results/2/defects/1.jpg",
        "/../journal.sqlite",
    ],
)
def test_what_the_journal_lacks_is_not_found(page, path):
    assert ask(page, path).status == 404


def test_it_is_read_only(page):
    assert ask(page, method="POST").status == 501


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("LocalHost:80", 200),
        ("127.0.0.2", 200),
        ("[::1]:8080", 200),
        ("rebound.example", 403),
        ("localhost.rebound.example", 403),
        ("[::1", 403),
        ("", 403),
    ],
)
def test_on_loopback_it_answers_to_loopbacks_names_alone(page, host, status):
    assert ask(page, host=host).status == status


def test_it_checks_the_name_on_ipv6_too(journal):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    with running_page(Address("::1", 0), journal, None) as address:
        assert (ask(address).status, ask(address, host="rebound.example").status) == (200, 403)


def test_a_port_that_is_taken_is_an_error_before_the_start(page, journal):
    with pytest.raises(FlawlineError, match="Change --page"), running_page(page, journal, None):
        pass


def test_it_is_unavailable_until_there_is_a_journal_and_logs_no_visitor(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("WEB_CONCURRENCY", "meant for another program")
    with running_page(LOOPBACK, tmp_path / "journal", None) as address:
        assert ask(address).status == 503
        with socket.create_connection((address.host, address.port)) as confused:
            confused.sendall(b"no request\r\n\r\n")
            assert b"400" in confused.recv(100)
        shutil.copytree(SAMPLE, tmp_path / "journal")
        assert ask(address).status == 200
    assert capfd.readouterr() == ("", "")


def test_idle_and_slow_connections_hold_nobody_up(page):
    with ExitStack() as stack:
        for sent in [b"", b"GET / HTTP/1.1\r\nHo"] * 50:
            stack.enter_context(socket.create_connection((page.host, page.port))).sendall(sent)
        assert ask(page).status == 200


def test_a_connection_that_never_finishes_its_request_is_dropped(journal):
    script = (
        "import socket, sys, pathlib; from flawline_server.page import web_server; web_server.IDLE_TIMEOUT_S = 0.1;"
        "web_server.serve(socket.socket(fileno=int(sys.argv[1])), pathlib.Path(sys.argv[2]), True, None)"
    )
    with ExitStack() as stack:
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        command = [sys.executable, "-c", script, str(listener.fileno()), journal]
        stack.callback(stack.enter_context(subprocess.Popen(command, pass_fds=[listener.fileno()])).kill)
        slow = stack.enter_context(socket.create_connection(listener.getsockname()))
        slow.sendall(b"GET / HT")
        assert slow.recv(1) == b""


@pytest.fixture
def certificates(tmp_path):
    """`own.pem` has a key and a certificate that `ca.pem` signed. `foreign.pem` has another authority's."""
    ca = trustme.CA()
    ca.cert_pem.write_to_path(tmp_path / "ca.pem")
    for name, signer in ("own.pem", ca), ("foreign.pem", trustme.CA()):
        signer.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / name)
    return tmp_path


def browser(certificates, shows=None):
    context = ssl.create_default_context(cafile=certificates / "ca.pem")
    if shows:
        context.load_cert_chain(certificates / shows)
    return context


def test_with_tls_it_answers_to_any_name_and_never_in_the_clear(journal, certificates, capfd):
    own = certificates / "own.pem"
    with running_page(LOOPBACK, journal, Tls(certificate=own, key=own)) as address:
        with pytest.raises((ConnectionError, http.client.HTTPException)):
            ask(address)
        with socket.create_connection((address.host, address.port)):
            assert ask(address, host="panel.example", context=browser(certificates)).status == 200
    assert capfd.readouterr() == ("", "")


@pytest.mark.slow
def test_beyond_loopback_it_follows_grpcs_rule(flawline, serve, certificates):
    assert "--insecure" in flawline("serve", "demo", "--page", "0.0.0.0:0", status=2).stderr
    own = certificates / "own.pem"
    server = serve("demo", "--tls-cert", own, "--tls-key", own, "--tls-ca", certificates / "ca.pem")
    address = urlsplit(server.page_url).netloc
    for refused in None, "foreign.pem":
        with pytest.raises((ssl.SSLError, ConnectionError)):
            ask(address, context=browser(certificates, shows=refused))
    assert ask(address, context=browser(certificates, shows="own.pem")).status == 200


@pytest.mark.slow
def test_its_process_yields_to_inspection_and_dies_with_the_server(serve):
    server = serve("demo")
    fetch(server.page_url)
    [page] = psutil.Process(server.process.pid).children()
    assert page.nice() == 19
    # Ctrl-C goes to a process group.
    assert os.getpgid(page.pid) != os.getpgid(server.process.pid)
    server.process.kill()
    eventually(lambda: not page.is_running() or page.status() == psutil.STATUS_ZOMBIE)


def test_the_inspecting_process_loads_no_web_server():
    script = "import sys, flawline_server.server; print(*{'starlette', 'uvicorn'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout.split() == []
