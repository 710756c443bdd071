"""The token, the nodes and the cubes."""

import json
import signal

import pytest
from conftest import until
from playwright.sync_api import expect


def test_a_browser_without_the_token_is_refused(page, network):
    page.expected = "status of 401"
    for path in ["", "?token=wrong", "api/jobs", "metrics", "assets/main.js"]:
        assert page.goto(network.address + path).status == 401
        expect(page.locator("body")).to_contain_text("needs its token")
    page.goto(network.link)
    expect(page.locator(".pulse")).to_have_text("Live")
    assert page.url == network.address
    assert page.evaluate("document.cookie") == ""
    assert page.reload().status == 200
    expect(page.locator(".pulse")).to_have_text("Live")
    # Other ports of this host are sent the cookie.
    [cookie] = page.context.cookies()
    assert cookie["value"] not in network.link
    assert page.request.get(f"{network.address}api/jobs").status == 401
    page.evaluate("localStorage.clear()")
    expect(page.get_by_role("alert")).to_contain_text("needs its token")


def test_a_node_is_followed_from_its_silence_to_its_loss(page, network):
    page.expected = "ERR_CONNECTION|ERR_EMPTY_RESPONSE"
    network.configure("""
        plugin.oven.command = 'echo heat 217; sleep 600'
        alert.gone = { when = 'lost', command = 'true' }
    """)
    [far] = [node["id"] for node in json.loads(network.ride("nodes", "--json")) if node["cluster"] == "annex"]
    page.goto(f"{network.link}#/nodes/{far}")
    expect(page.locator(".card", has_text="oven.heat")).to_contain_text("217")
    # By then its keepers have had a batch.
    history = network.link.replace("/?", f"/api/history?node={far}&")
    until("it has five samples", lambda: len(page.request.get(history).json()["ends"]) >= 5)
    page.get_by_role("link", name="Network", exact=True).click()
    expect(page.locator(".cubes .corner")).to_have_count(2 + 3)
    expect(page.locator(".cubes .link.sound")).to_have_count(2)

    network.nodes[2].send_signal(signal.SIGSTOP)
    expect(page.locator(".cubes .link.silent")).to_have_count(1)
    expect(page.locator(".cubes .corner")).to_have_count(2)
    page.get_by_role("link", name="Nodes").click()
    expect(page.get_by_role("heading", name="Nodes", exact=True)).to_be_visible()
    expect(page.locator("tr", has_text=far)).to_contain_text("lost")
    page.get_by_role("link", name=far).click()
    expect(page.get_by_text("no longer a member")).to_be_visible()
    expect(page.locator(".chart-line").first).to_be_attached()
    page.get_by_role("link", name="Alerts").click()
    expect(page.get_by_role("heading", name="Alerts")).to_be_visible()
    expect(page.locator("tr", has_text=far)).to_contain_text("gone")

    network.nodes[0].kill()
    expect(page.get_by_role("alert")).to_contain_text("The node does not answer")


def test_the_colours_follow_the_system_until_they_are_switched(page, network):
    page.emulate_media(color_scheme="dark")
    page.goto(network.link)
    expect(page.locator(".pulse")).to_have_text("Live")
    colour = "getComputedStyle(document.documentElement).backgroundColor"
    dark = page.evaluate(colour)
    page.get_by_label("Switch between light and dark").click()
    page.reload()
    expect(page.locator("html")).not_to_have_css("background-color", dark)


def made_up_network(clusters, size):
    """Its first link is relayed."""
    claims = {"admitted": 0, "green": 0, "pending": 0, "red": 0}

    def member(n):
        roles = {"voter": n < 5, "leader": n == 0, "leaving": False}
        return {"id": f"{n:012x}", "host": f"host{n}", "slots": 8, "claims": claims, **roles}

    groups = [[member(cluster * size + n) for n in range(size)] for cluster in range(clusters)]
    cut = {"from": f"{0:012x}", "to": f"{1:012x}", "state": "relayed", "via": f"{2:012x}"}
    named = [{"name": f"rack{n}", "members": members} for n, members in enumerate(groups)]
    return {"whole": True, "clusters": named, "missing_voters": [], "troubles": [cut], "jobs": []}


@pytest.mark.parametrize(
    "clusters, size, corners, links", [(1, 64, 64, 192), (16, 256, 16 + 6 * 256, 32 + 1)]
)
def test_a_large_network_is_drawn_from_a_made_up_answer(page, network, clusters, size, corners, links):
    page.route("**/api/network", lambda route: route.fulfill(json=made_up_network(clusters, size)))
    page.goto(f"{network.link}#/network")
    expect(page.locator(".cubes .corner")).to_have_count(corners)
    expect(page.locator(".cubes .link")).to_have_count(links)
    expect(page.locator(".cubes .link.relayed")).to_have_count(1)
