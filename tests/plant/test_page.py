import http.client
import ssl
from urllib.parse import urlsplit

import psutil
import pytest
import trustme
from playwright.sync_api import expect, sync_playwright

from flawline_client import Client
from flawline_launcher.processes import fetch
from scenes import eventually, with_blot

HOSTILE = '<img src=x onerror="document.title=1">&é'
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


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


@pytest.mark.parametrize(
    ("method", "path", "headers", "status"),
    [
        ("GET", "/?part=none", {}, 200),
        ("POST", "/", {}, 501),
        ("GET", "/results/999999", {}, 404),
        ("GET", "/../journal.sqlite", {}, 404),
        ("GET", "/", {"Host": "rebound.example"}, 403),
    ],
)
def test_it_is_read_only_and_answers_to_loopbacks_names_alone(server, method, path, headers, status):
    connection = http.client.HTTPConnection(urlsplit(server.page_url).netloc)
    connection.request(method, path, headers=headers)
    assert connection.getresponse().status == status


def test_beyond_loopback_it_follows_grpcs_rule(flawline, serve, tmp_path):
    assert "--insecure" in flawline("serve", "demo", "--page", "0.0.0.0:0", status=2).stderr
    ca, pem = trustme.CA(), tmp_path / "both.pem"
    ca.cert_pem.write_to_path(tmp_path / "ca.pem")
    ca.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    server = serve("demo", "--tls-cert", pem, "--tls-key", pem, "--tls-ca", tmp_path / "ca.pem")

    def status(context):
        connection = http.client.HTTPSConnection(urlsplit(server.page_url).netloc, context=context)
        connection.request("GET", "/")
        return connection.getresponse().status

    context = ssl.create_default_context(cafile=tmp_path / "ca.pem")
    with pytest.raises((ssl.SSLError, ConnectionError)):
        status(context)
    context.load_cert_chain(pem)
    assert status(context) == 200


def test_its_process_yields_to_inspection_and_dies_with_the_server(serve):
    server = serve("demo")
    fetch(server.page_url)
    [page] = psutil.Process(server.process.pid).children()
    assert page.nice() == 19
    server.process.kill()
    eventually(lambda: not page.is_running() or page.status() == psutil.STATUS_ZOMBIE)
