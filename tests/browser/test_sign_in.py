"""What guards the sign-in: the rate limit, the origin, TLS, and its lack."""

import contextlib
import hashlib
import http.server
import json
import ssl
import subprocess
import threading
import urllib.request

import pytest
from conftest import PASSWORD, PROGRAMS, chromium, sign_in, started, until
from playwright.sync_api import expect

CREDENTIALS = json.dumps({"user": "analyst", "password": PASSWORD})
JSON = {"Content-Type": "application/json"}
POST = """([url, body, headers, mode]) =>
    fetch(url, { method: "POST", body, headers, mode }).then((it) => it.status, () => "blocked")"""


@pytest.fixture
def network(tmp_path):
    with started(tmp_path, []) as network:
        network.enrol("analyst")
        yield network


class Blank(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.heads.append(str(self.headers))
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()


@pytest.fixture
def neighbour():
    """Another site on the same host."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Blank) as server:
        server.heads = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_guesses_at_a_password_are_soon_turned_away(page, network):
    page.expected = "status of 4(01|29)"
    page.goto(network.address)
    page.get_by_label("User").fill("analyst")
    page.get_by_label("Password").fill("a wrong guess")
    statuses = []
    while 429 not in statuses:
        assert len(statuses) < 50
        with page.expect_response(lambda it: it.request.method == "POST") as response:
            page.get_by_role("button", name="Sign in").click()
        statuses.append(response.value.status)
    assert statuses[:5] == [401] * 5
    expect(page.get_by_role("alert")).to_contain_text("Too many wrong passwords")


def test_another_site_can_neither_act_for_a_user_nor_sign_one_in(page, network, neighbour):
    network.configure("[queue.batch]\nrunning_jobs = 0")
    job = network.submit("A : system.'calc 1';", user="analyst")
    page.goto(network.address)
    sign_in(page, "analyst")
    tokens = network.ride("token", "list", "--json")
    other = page.context.new_page()
    elsewhere = f"http://127.0.0.1:{neighbour.server_port}/"
    other.goto(elsewhere)
    assert neighbour.heads and not any("ride1-" in head for head in neighbour.heads)

    for path in [f"api/jobs/{job}/cancel", "api/session"]:
        url = network.address + path
        assert other.evaluate(POST, [url, CREDENTIALS, JSON, "cors"]) == "blocked"
        other.set_content(f"<form method=post action='{url}'><button>Win</button></form>")
        with other.expect_response(url) as response:
            other.get_by_role("button").click()
        assert response.value.status == 403
        other.wait_for_url(url)
        other.goto(elsewhere)
        # A proxy may add a token to whatever a browser sends.
        headers = {**JSON, "Origin": elsewhere[:-1], "Authorization": f"Bearer {network.read('analyst')}"}
        assert other.request.post(url, data=CREDENTIALS, headers=headers).status == 403

    # The browser takes this name for 127.0.0.1, as it would if the name's owner said so.
    other.goto(network.address.replace("127.0.0.1", "rebound.test"))
    expect(other.get_by_text("so it takes no password")).to_be_visible()
    assert other.evaluate(POST, ["api/session", CREDENTIALS, JSON, "cors"]) == 403
    assert network.ride("token", "list", "--json") == tokens
    assert json.loads(network.ride("status", job, "--json"))["state"] == "waiting"


def test_a_link_signs_nobody_in(page, network):
    page.goto(f"{network.address}?token={network.read('analyst')}")
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_a_node_keeps_its_own_certificate_and_takes_the_operators(tmp_path):
    def session(network):
        trust = ssl.create_default_context(cadata=own)
        opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=trust)
        )
        return json.load(opener.open(network.link.replace("/?", "/api/session?")))

    with started(tmp_path, ["--web-tls"]) as network:
        own = network.read("n0/web-certificate.pem")
        digest = hashlib.sha256(ssl.PEM_cert_to_DER_cert(own)).digest()
        until("the fingerprint is printed", lambda: digest.hex(":").upper() in network.read("n0.out"))
        assert (tmp_path / "n0/web-key.pem").stat().st_mode & 0o777 == 0o600
    with started(tmp_path, ["--web-tls"]) as network:
        assert session(network)["role"] == "viewer"

    (tmp_path / "other").mkdir()
    with started(tmp_path / "other", ["--web-tls"]) as other:
        foreign, key = other.read("n0/web-certificate.pem"), network.read("n0/web-key.pem")
    (tmp_path / "chain.pem").write_bytes(f"\ufeff{own.strip()}\ufeff{foreign}".replace("\n", "\r\n").encode())
    (tmp_path / "key.pem").write_text(f"Bag Attributes\n{key}")
    (tmp_path / "backwards.pem").write_text(foreign + own + key)
    (tmp_path / "locked.pem").write_text(key.replace("PRIVATE", "ENCRYPTED PRIVATE"))
    with started(tmp_path / "other", ["--web-cert", "../chain.pem", "--web-key", "../key.pem"]) as network:
        assert session(network)["private"]
    for options, cause in [
        ("absent.pem", "cannot read absent.pem"),
        ("key.pem", "has no certificate"),
        ("chain.pem", "has no whole private key"),
        ("backwards.pem", "not that of the first certificate"),
        ("chain.pem --web-key locked.pem", "has a passphrase"),
    ]:
        command = f"join --dir never --listen 127.0.0.1:0 --exit-with-stdin --web 0 --web-cert {options}"
        ended = subprocess.run(
            [PROGRAMS / "ride-node", *command.split()],
            cwd=tmp_path,
            input="",
            check=False,
            capture_output=True,
            text=True,
        )
        assert ended.returncode == 2 and cause in ended.stderr, ended.stderr
    assert not (tmp_path / "never").exists()


@pytest.fixture
def inside():
    """What runs a command in a network of the test's own, where the one machine has the address 192.0.2.1."""
    script = "PATH=$PATH:/usr/sbin; ip link set lo up && ip address add 192.0.2.1 dev lo && echo ready && cat"
    command = ["unshare", "--user", "--map-root-user", "--net", "sh", "-c", script]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as keeper:
        assert keeper.stdout.readline() == b"ready\n"
        yield ["nsenter", "--user", "--net", "--preserve-credentials", "--target", str(keeper.pid)]


def test_from_another_address_a_password_needs_tls(playwright, inside, tmp_path):
    wrapper = tmp_path / "chromium"
    wrapper.write_text(f'#!/bin/sh\nexec {" ".join(inside)} {chromium()} "$@"\n')
    wrapper.chmod(0o755)
    launched = playwright.chromium.launch(
        executable_path=wrapper, args=["--disable-gpu", "--no-proxy-server"]
    )
    with contextlib.closing(launched) as browser:
        page = browser.new_page(ignore_https_errors=True)
        with started(tmp_path, [], web="192.0.2.1:0", prefix=inside) as network:
            network.enrol("analyst")
            page.goto(network.address)
            expect(page.get_by_text("so it takes no password")).to_be_visible()
            expect(page.get_by_label("Password")).to_have_count(0)
            ask = "(headers) => fetch('api/here', { headers }).then((it) => it.status)"
            for token, status in [("analyst", 403), ("n0/web-token", 200)]:
                headers = {"Authorization": f"Bearer {network.read(token).strip()}"}
                assert page.evaluate(ask, {**headers, "X-Forwarded-For": "127.0.0.1"}) == status
            # A program can claim anything, but not the address that it comes from.
            lies = {**JSON, "Host": "localhost", "X-Forwarded-For": "127.0.0.1", "X-Forwarded-Proto": "https"}
            script = f"""import http.client
connection = http.client.HTTPConnection({network.address.split("/")[2]!r})
connection.request("POST", "/api/session", {CREDENTIALS!r}, {lies!r})
print(connection.getresponse().read())"""
            answer = subprocess.check_output([*inside, "python3", "-c", script], text=True)
            assert "refused over plain HTTP" in answer

        with started(tmp_path, ["--web-tls"], web="192.0.2.1:0", prefix=inside) as network:
            page.goto(network.address.replace("https", "http"))
            expect(page.get_by_text("This port speaks TLS")).to_be_visible()
            page.goto(network.address)
            sign_in(page, "analyst")
