"""Signing in, applications, results, the queue and accounts, as people use them."""

import zipfile

import pytest
from conftest import PASSWORD, sign_in, started
from playwright.sync_api import expect

COUNTER = """
    use 'count.sh';
    param UNIT = 'lines';
    Text.f : home.'load texts/$f.txt';
    Count.f = Text.f : 'echo $(./count.sh < Text) $UNIT > Count';
    () = Count.f : home.'save counts/$f.html';
"""


@pytest.fixture
def network(tmp_path):
    with started(tmp_path, []) as network:
        yield network


def section(page, name):
    page.get_by_role("navigation", name="Sections").get_by_role("link", name=name).click()


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def downloaded(page, within, name):
    with page.expect_download() as download:
        press(within, name)
    return download.value


def test_a_user_signs_in_uploads_runs_and_downloads(page, network):
    page.expected = "status of 40[01]"
    network.enrol("analyst")
    files = {"counter/main.ride": COUNTER, "counter/count.sh": "#!/bin/sh\nwc -l\n"}
    for name, text in {**files, "short.txt": "one\n", "texts/long.txt": "line\n" * 50_000}.items():
        (network.folder / name).parent.mkdir(exist_ok=True)
        (network.folder / name).write_text(text)
    page.goto(f"{network.address}#/applications")
    sign_in(page, "analyst")
    page.get_by_role("link", name="Upload an application").click()
    page.get_by_role("textbox", name="Name", exact=True).fill("counter")
    page.get_by_label("Version").fill("1.0")
    page.get_by_label("Description").fill("<b>Counts</b> lines")
    page.get_by_label("Add a folder").set_input_files(network.folder / "counter")
    expect(page.locator(".upload")).to_have_count(2)
    press(page, "Upload")

    expect(page.locator(".prose")).to_have_text("<b>Counts</b> lines")
    expect(page.get_by_role("button", name="Verify")).to_have_count(0)
    press(page, "Start")
    expect(page.get_by_role("alert")).to_contain_text("no file or folder matches")
    page.get_by_label("UNIT").fill("rows")
    page.get_by_label("Choose texts/").set_input_files(network.folder / "short.txt")
    page.get_by_label("Add a folder").set_input_files(network.folder / "texts")
    expect(page.get_by_label("Path of long.txt")).to_have_value("texts/long.txt")
    page.get_by_label("Path of short.txt").fill("texts/brief.txt")
    press(page, "Start")

    expect(page.locator("#state")).to_have_text("done")
    one = downloaded(page, page.locator("tr", has_text="counts/brief.html"), "Download")
    assert (one.suggested_filename, one.path().read_text()) == ("brief.html", "1 rows\n")
    with zipfile.ZipFile(downloaded(page, page, "Download all").path()) as archive:
        assert archive.read("counts/long.html") == b"50000 rows\n"

    section(page, "Archive")
    search = page.get_by_label("Filter: Application")
    search.fill("solver")
    search.press("Enter")
    expect(page.get_by_text("No job matches")).to_be_visible()
    search.fill("counter analyst")
    search.press("Enter")
    expect(page.locator("tbody")).to_contain_text("counter@1.0")

    section(page, "Applications")
    page.get_by_role("link", name="counter", exact=True).click()
    head = page.locator(".heading", has_text="its past jobs")
    press(head, "Delete")
    expect(page.get_by_role("button", name="Start")).to_have_count(0)
    press(head, "Restore")
    expect(page.get_by_role("button", name="Start")).to_be_visible()

    press(page, "Sign out")
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    assert "dashboard" not in network.ride("token", "list")
    assert page.context.cookies() == []


def test_the_queue_is_reordered_and_controlled_by_those_who_may(page, network):
    network.configure("[queue.batch]\npolicy = 'first-come'\nrunning_jobs = 0")
    network.enrol("analyst", "--org", "lab")
    network.enrol("colleague", "--org", "lab")
    network.enrol("stranger")
    for user in ["analyst", "analyst", "colleague", "stranger"]:
        network.submit("A : system.'calc 1';", user=user)
    page.goto(f"{network.address}#/queue")
    sign_in(page, "analyst")
    order = page.locator("td.id")
    expect(order).to_have_text(["1", "2", "3", "another's"])

    def row(job):
        return page.locator("tr", has=page.get_by_role("link", name=job, exact=True))

    expect(row("1")).to_contain_text("quota")
    expect(row("3").get_by_role("button")).to_have_count(0)
    expect(page.get_by_role("button", name="Hold")).to_have_count(0)
    expect(page.get_by_role("link", name="Users")).to_have_count(0)
    press(row("1"), "Last")
    expect(order).to_have_text(["2", "3", "another's", "1"])
    press(row("2"), "Suspend")
    expect(row("2")).to_contain_text("suspended")
    press(row("2"), "Resume")
    expect(row("2").locator(".badge")).to_have_text("waiting")
    press(row("2"), "Cancel")
    press(row("2"), "Really cancel")
    expect(order).to_have_text(["3", "another's", "1"])

    network.ride("user", "set", "analyst", "--role", "administrator")
    page.reload()
    press(row("4"), "First")
    expect(order).to_have_text(["4", "3", "1"])
    page.get_by_role("textbox", name="User").fill("stranger")
    press(page, "Hold")
    expect(row("4")).to_contain_text("held")
    press(page, "Release")
    expect(row("4")).to_contain_text("quota")
    page.get_by_label("Node or host").fill(page.locator("#blockable option").get_attribute("value"))
    press(page, "Block")
    press(page, "Unblock")
    expect(page.get_by_role("button", name="Unblock")).to_have_count(0)


def test_an_administrator_manages_accounts_and_a_user_its_own(page, network):
    page.expected = "status of 40[13]"
    network.enrol("chief", "--role", "administrator")
    page.goto(network.link)
    page.get_by_role("link", name="Sign in").click()
    sign_in(page, "chief")
    section(page, "Users")
    page.get_by_role("textbox", name="Name", exact=True).fill("analyst")
    page.get_by_label("Password", exact=True).fill(PASSWORD)
    press(page, "Add the account")
    page.get_by_role("link", name="analyst").click()
    expect(page.get_by_role("heading", name="Role and organisation")).to_be_visible()
    page.get_by_label("Role", exact=True).select_option("moderator")
    page.get_by_role("textbox", name="Organisation").fill("lab")
    press(page, "Save")
    expect(page.locator(".heading .badge")).to_have_text("moderator")
    press(page, "Sign out")

    sign_in(page, "analyst")
    page.get_by_title("Your account").click()
    page.get_by_label("Your password").fill("a wrong guess")
    press(page, "Make a token")
    expect(page.get_by_role("alert")).to_have_text("The password is wrong.")
    page.get_by_label("Your password").fill(PASSWORD)
    press(page, "Make a token")
    token = page.locator(".secret").inner_text()
    assert network.ride("whoami", token=token) == "analyst (moderator of lab)"
    page.get_by_label("Old password").fill(PASSWORD)
    for label in ["New password", "The same again"]:
        page.get_by_label(label).fill("another secret")
    press(page, "Change the password")
    expect(page.get_by_text("The password is changed")).to_be_visible()
    expect(page.locator("tbody tr")).to_have_count(1)

    network.ride("user", "passwd", "analyst", stdin=PASSWORD)
    section(page, "Jobs")
    page.get_by_role("link", name="Sign in").click()
    expect(page.get_by_text("Your session has ended")).to_be_visible()
    sign_in(page, "chief")
    section(page, "Users")
    page.get_by_role("link", name="analyst").click()
    press(page, "Remove")
    press(page, "Really remove, for good")
    expect(page.locator("td.id")).to_have_text(["chief"])


def test_an_administrator_invites_a_volunteer_and_revokes_that(page, network):
    network.enrol("chief", "--role", "administrator")
    page.goto(f"{network.address}#/volunteers")
    sign_in(page, "chief")
    page.get_by_label("Whom it is for").fill("the library")
    press(page, "Invite")
    network.start("idle", page.locator(".secret").inner_text())
    expect(page.locator("tbody")).to_contain_text("idle")
    page.get_by_role("link", name="invitations").click()
    press(page.locator("tr", has_text="the library"), "Revoke")
    press(page, "Really revoke")
    expect(page.locator("tr", has_text="the library")).to_contain_text("revoked")
