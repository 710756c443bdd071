"""A real network of three nodes, and a real Chromium that looks at its dashboard."""

import contextlib
import os
import re
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

TARGET = Path(os.environ.get("CARGO_TARGET_DIR", Path(__file__).parents[2] / "target"))
PROGRAMS = TARGET.resolve() / "debug"
# Only a hang takes this long.
PATIENCE = 60
# Chromium would otherwise call its maker.
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
NAMES = ["--host-resolver-rules=MAP rebound.test 127.0.0.1", "--no-proxy-server"]
PASSWORD = "a long secret"

expect.set_options(timeout=PATIENCE * 1000)


def until(what, holds):
    deadline = time.monotonic() + PATIENCE
    while not (found := holds()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.05)
    return found


class Network:
    """The nodes n0, n1 and so on. The first serves the dashboard."""

    def __init__(self, folder, web, prefix):
        self.folder, self.nodes, self.web, self.prefix = folder, [], web, prefix
        self.env = {key: value for key, value in os.environ.items() if not key.startswith("RIDE_")}
        self.env.update(HERE=str(folder), XDG_CONFIG_HOME=str(folder), XDG_CACHE_HOME=str(folder))

    def start(self, name, *options):
        command = [*self.prefix, PROGRAMS / "ride-node", "join", "--dir", name, "--slots", "2"]
        command += ["--exit-with-stdin", "--no-probe", *options]
        with open(self.folder / f"{name}.out", "w") as out:
            node = subprocess.Popen(command, cwd=self.folder, env=self.env, stdin=subprocess.PIPE, stdout=out)
        self.nodes.append(node)
        return node

    def add(self, *options):
        name = f"n{len(self.nodes)}"
        (self.folder / name / "ticket").unlink(missing_ok=True)
        role = ["n0/ticket"] if self.nodes else ["--web", self.web]
        node = self.start(name, "--listen", "127.0.0.1:0", *options, *role)
        until(f"{name} is a member", (self.folder / name / "ticket").exists)
        found = until(
            "the link is printed", lambda: re.search(r"(http\S+/)\?token=\w+\n", self.read("n0.out"))
        )
        self.link, self.address = found[0].strip(), found[1]
        return node

    def read(self, name):
        return (self.folder / name).read_text()

    def ride(self, *args, token=None, stdin=""):
        command = [PROGRAMS / "ride", *(["--ticket", token] if token else ["--dir", "n0"]), *args]
        ended = subprocess.run(
            command,
            cwd=self.folder,
            env=self.env,
            input=stdin.encode(),
            stdout=subprocess.PIPE,
            timeout=PATIENCE,
            check=True,
        )
        return ended.stdout.decode().strip()

    def enrol(self, user, *options):
        """It also leaves a token of the account in a file of its name."""
        self.ride("user", "add", user, *options, stdin=PASSWORD)
        (self.folder / user).write_text(self.ride("token", "new", "--user", user))

    def configure(self, settings):
        (self.folder / "settings.toml").write_text(settings)
        self.ride("config", "set", "settings.toml")

    def submit(self, program, file="main.ride", user=None):
        (self.folder / file).write_text(program)
        return self.ride("submit", "--detach", file, token=user)

    def open_gate(self, name):
        (self.folder / name).touch()


@contextlib.contextmanager
def started(folder, *options_of_each, web="127.0.0.1:0", prefix=()):
    network = Network(folder, web, prefix)
    try:
        for options in options_of_each:
            network.add(*options)
        yield network
    finally:
        for node in network.nodes:
            node.kill()
            node.communicate()


@pytest.fixture
def network(tmp_path):
    with started(tmp_path, [], [], ["--cluster", "annex"]) as network:
        yield network


def sign_in(page, user):
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    page.get_by_label("User").fill(user)
    page.get_by_label("Password").fill(PASSWORD)
    page.get_by_role("button", name="Sign in").click()
    expect(page.get_by_title("Your account")).to_have_text(user)


def chromium():
    found = shutil.which("chromium") or shutil.which("chromium-browser")
    assert found, "chromium is not on the PATH; scripts/test installs it"
    return found


@pytest.fixture(scope="session")
def playwright():
    with sync_playwright() as playwright:
        yield playwright


@pytest.fixture(scope="session")
def browser(playwright):
    return playwright.chromium.launch(executable_path=chromium(), args=["--disable-gpu", *QUIET, *NAMES])


@pytest.fixture
def page(browser, network):
    """A test fails if its page asks another address, opens a dialog or logs an error that is not `expected`."""
    with contextlib.closing(browser.new_context()) as context:
        page, faults = context.new_page(), []
        page.expected = None
        page.set_default_timeout(PATIENCE * 1000)
        page.on("request", lambda it: it.url.startswith(network.address) or faults.append(it.url))
        page.on("console", lambda it: it.type != "error" or faults.append(it.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        yield page
        assert [fault for fault in faults if not (page.expected and re.search(page.expected, fault))] == []
