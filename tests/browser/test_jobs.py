"""Jobs, as a user follows them."""

import json
import re

from playwright.sync_api import expect


def gate(name):
    """Shell text that returns once the test opens that gate."""
    return f"for _ in $(seq 1200); do [ -e $HERE/{name} ] && break; sleep 0.05; done"


def choose(within, name):
    """It returns once the page is drawn anew, since the view before may have much the same in it."""
    link = within.get_by_role("link", name=re.compile(rf"^{name}\b"))
    link.click()
    expect(link).to_have_attribute("aria-current", re.compile("."))


def tab(page, name):
    choose(page.locator(".tabs"), name)


def state(page, name):
    choose(page.locator(".choices"), name)


def rows(page):
    return page.locator("tbody tr")


def test_a_job_is_followed_from_its_start_to_its_report(page, network):
    page.goto(network.link)
    expect(page.get_by_text("No jobs yet")).to_be_visible()
    job = network.submit(f"""
        Seed : '{gate("first")}; echo 1 > Seed';
        Part.i = Seed : 'echo part $i begins; [ $i != 3 ] || {gate("second")}; echo $i > Part' for i in 0..6;
        Total = Part.* : system.sum;
    """)
    expect(page.locator(".job")).to_contain_text("0 / 6")
    page.get_by_role("link", name=f"Job {job}").click()
    part = page.locator(".graph .rule", has_text="Part.i")
    expect(part.locator(".made")).to_have_text("0/6")
    expect(page.locator(".graph .edge")).to_have_count(2)
    tops = [box.bounding_box()["y"] for box in page.locator(".graph .rule").all()]
    assert tops[0] < tops[1] < tops[2]

    network.open_gate("first")
    expect(part.locator(".made")).to_have_text("5/6")
    part.click()
    expect(page.locator(".choices").first).to_be_visible()
    expect(rows(page)).to_have_count(6)
    state(page, "running")
    expect(rows(page)).to_have_count(1)
    page.get_by_role("link", name="Part.3").click()
    expect(page.get_by_role("heading", name="Part.3 is being made")).to_be_visible()
    expect(page.locator(".output")).to_have_text("part 3 begins")

    tab(page, "Closures")
    state(page, "waiting")
    page.get_by_label("rule").select_option(label="Seed (line 2)")
    expect(page.get_by_text("No closure waits")).to_be_visible()
    page.get_by_label("rule").select_option(label="Total (line 4)")
    page.get_by_role("link", name="Total").click()
    expect(page.get_by_role("heading", name="Root cause: Part.3")).to_be_visible()

    network.open_gate("second")
    expect(page.locator("#state")).to_have_text("done")
    expect(page.get_by_role("heading", name="Total was made")).to_be_visible()
    tab(page, "Report")
    expect(page.get_by_role("heading", name="Timeline")).to_be_visible()
    expect(page.locator(".report")).to_contain_text("Part.3")
    with page.expect_download() as download:
        page.get_by_role("button", name="Perfetto").click()
    assert download.value.suggested_filename == f"job-{job}-trace.json"
    assert json.loads(download.value.path().read_text())["traceEvents"]


def test_the_log_of_a_failed_closure_is_found(page, network):
    job = network.submit("""
        Part.i : 'seq -f "step %g of part $i" 2000; [ $i != 41 ] || exit 7; echo > Part' for i in 0..60;
    """)
    page.goto(f"{network.link}#/jobs")
    expect(rows(page)).to_contain_text("failed")
    page.get_by_role("link", name=job, exact=True).click()
    tab(page, "Failures")
    expect(page.locator(".failure")).to_contain_text("exit status 7")
    tab(page, "Closures")
    expect(page.locator(".pager")).to_contain_text("1–50 of 60")
    page.get_by_role("link", name="Next").click()
    expect(rows(page)).to_have_count(10)
    state(page, "failed")
    expect(rows(page)).to_have_count(1)
    page.get_by_role("link", name="Part.41").click()
    expect(page.get_by_role("heading", name="Log", exact=True)).to_be_visible()
    # The failure itself has only the end of the output.
    expect(page.locator(".output")).to_contain_text("step 1 of part 41\n")
    page.reload()
    expect(page.locator(".output")).to_contain_text("step 2000 of part 41")


def test_names_labels_and_logs_stay_text(page, network):
    markup = "<script>alert(1)</script><img src=x onerror=alert(2)>"
    job = network.submit(
        f"""
        Item.s : 'echo "$s"; echo > Item' for s in ('{markup}') with label = '{markup.replace(" ", "/")} odd';
        Bad.'{markup}' = Item.'{markup}' : 'echo "{markup}"; exit 1' item;
        """,
        file="<img src=x onerror=alert(3)>.ride",
    )
    page.goto(f"{network.link}#/jobs/{job}")
    expect(page.locator("#state")).to_have_text("failed")

    def shows_it_as_text(where):
        expect(page.locator(where).first).to_contain_text(markup)
        assert page.locator("main script, main img").count() == 0

    shows_it_as_text(".graph")
    for name, where in [
        ("Failures", ".output"),
        ("Logs", ".log"),
        ("Report", ".report"),
        ("Closures", "tbody"),
    ]:
        tab(page, name)
        shows_it_as_text(where)
    page.keyboard.press("/")
    page.keyboard.type("odd\n")
    expect(page.locator(".chip").first).to_have_text(markup.replace(" ", "/"))
    page.get_by_role("link", name=f"Item.'{markup}'").click()
    expect(page.get_by_role("heading", name="was made")).to_be_visible()
    shows_it_as_text(".card h2")
    shows_it_as_text(".output")


def test_an_update_keeps_what_is_selected_and_typed(page, network):
    job = network.submit(f"Slow : 'echo first line; {gate('go')}; echo second line; echo > Slow';")
    page.goto(f"{network.link}#/jobs/{job}/logs")
    expect(page.locator(".output")).to_have_text("first line")
    page.locator(".output").dblclick(position={"x": 20, "y": 18})
    network.open_gate("go")
    expect(page.locator(".output")).to_contain_text("second line")
    assert page.evaluate("getSelection().toString()").strip() == "first"

    page.keyboard.press("1")
    expect(page.locator(".output")).to_have_count(0)
    page.get_by_role("searchbox", name="Search").fill("half a wor")
    expect(page.get_by_role("heading", name="Overview")).to_be_visible()
    network.submit("Quick : 'echo > Quick';")
    expect(rows(page)).to_have_count(2)
    expect(page.get_by_role("searchbox", name="Search")).to_be_focused()
    expect(page.get_by_role("searchbox", name="Search")).to_have_value("half a wor")


def test_mistakes_are_named(page, network):
    page.expected = "status of 40[04]"
    page.goto(f"{network.link}#/jobs/99")
    expect(page.get_by_text("There is no job 99.")).to_be_visible()
    page.get_by_role("searchbox", name="Search").fill("(frame")
    page.keyboard.press("Enter")
    expect(page.locator(".trouble")).to_contain_text("never closed")
