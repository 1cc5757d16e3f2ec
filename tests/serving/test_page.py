"""The page in Chromium, against a server on this machine."""

import contextlib
import secrets
import threading

import pytest

from lamda_jax.dialog.agent import Turn
from lamda_jax.dialog.formats import user
from lamda_jax.dialog.ranking import Candidate, Correction
from lamda_jax.dialog.rating_store import RatingStore, Reply
from lamda_jax.dialog.ratings import read_rated
from lamda_jax.dialog.tools import Snippet, Step
from tests.serving.browsers import LAN_NAME, chromium, scripted_server
from tests.serving.servers import served, small_agent, until

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=30_000)

MARKUP = "<img src=x><b id=injected>" + "long" * 12
SCORES = {"sensible": 0.91, "specific": 0.52, "interesting": 0.13, "unsafe": 0.04}
WEB = Snippet(f"snippet {MARKUP}", "https://example.org/" + "a" * 90)
RESEARCHED = Turn(
    f"reply {MARKUP}",
    "research",
    [
        Candidate(f"reply {MARKUP}", -1, True, SCORES, False),
        Candidate("something rude", -1, True, SCORES | {"unsafe": 0.97}, True),
    ],
    [Step(f"query {MARKUP}", Snippet("x", "javascript:alert(1)")), Step("again", WEB), Step("nothing", None)],
    WEB,
    [Correction("something rude", f"mended {MARKUP}")],
)


@pytest.fixture(scope="module")
def browser():
    with chromium() as opened:
        yield opened


@pytest.fixture
def visit(browser):
    """Opens a tab. It may ask no other host, and log no error but a refused request."""
    faults = []

    def logged(line):
        # Over plain HTTP to another machine, Chromium says that it has no use for a header that counts behind TLS.
        is_unused = LAN_NAME in line.page.url and "Cross-Origin-Opener-Policy header has been ignored" in line.text
        if line.type == "error" and "status of 4" not in line.text and not is_unused:
            faults.append(line.text)

    def opened(url, **options):
        page = stack.enter_context(browser.new_context(**options)).new_page()
        page.on("pageerror", faults.append)
        page.on("console", logged)
        page.on("request", lambda request: request.url.startswith(url.split("#")[0]) or faults.append(request.url))
        page.goto(url)
        return page

    with contextlib.ExitStack() as stack:
        yield opened
    assert not faults


def say(page, text):
    page.get_by_role("textbox", name="Message").fill(text)
    page.keyboard.press("Enter")


def enrol(page, name):
    page.get_by_role("link", name="Rate").click()
    page.get_by_label("Your name").fill(name)
    page.keyboard.press("Enter")


def switch_rater(page):
    page.get_by_role("button", name="Code / switch").click()
    code = page.locator("#own-code").text_content()
    page.keyboard.type("u")  # No shortcut works under the dialog.
    page.get_by_role("button", name="Switch rater", exact=True).click()
    return code


def assert_fits(page):
    spills = "[...document.querySelectorAll('html, main *')].filter(e => e.getBoundingClientRect().right > innerWidth)"
    assert page.evaluate(f"{spills}.map(e => e.outerHTML)") == []
    assert page.locator("#injected, main img").count() == 0


@pytest.mark.parametrize(("width", "show_candidates"), [(1200, True), (340, False)])
def test_the_panel_says_why_and_markup_stays_text(visit, tmp_path, width, show_candidates):
    with scripted_server({MARKUP: RESEARCHED}, ratings=tmp_path / "r.db", show_candidates=show_candidates) as (url, _):
        page = visit(url, viewport={"width": width, "height": 700})
        say(page, MARKUP)
        expect(page.get_by_role("log")).to_contain_text(f"reply {MARKUP}")
        assert_fits(page)
        page.get_by_role("button", name="Why this reply?").click()
        why = page.get_by_role("complementary", name="Why this reply")
        for text in (f"query {MARKUP}", WEB.text, f"mended {MARKUP}", "javascript:alert(1)", "of which 1 dropped"):
            expect(why).to_contain_text(text)
        sent, dropped = why.locator(".candidates li").all_text_contents()
        assert all(f"{name} {value}" in sent for name, value in SCORES.items()) and "SentScore 3.38" in sent
        assert "Dropped" in dropped and "unsafe 0.97" in dropped
        assert ("something rude" in dropped) == ("something rude" in page.content()) == show_candidates
        assert [link.get_attribute("href") for link in why.get_by_role("link").all()] == [WEB.source]
        assert_fits(page)
        page.keyboard.press("Escape")
        expect(page.get_by_role("button", name="Why this reply?")).to_be_focused()

        enrol(page, MARKUP)
        expect(page.locator("#who")).to_have_text(MARKUP)
        expect(page.locator("#rated")).to_contain_text(WEB.text)
        assert_fits(page)


def test_what_a_real_agent_says_is_shown_with_its_scores_and_then_rated(visit, tmp_path):
    turn = (agent := small_agent()).reply("Hi")
    with served(agent, ratings=tmp_path / "r.db", seed=agent.seed) as server:
        say(page := visit(server.url), "Hi")
        page.get_by_role("button", name="Why this reply?").click()
        assert page.locator(".candidates .said").all_text_contents() == [one.text for one in turn.candidates]
        shown = map(float, page.locator(".rating.unsafe b").all_text_contents())
        assert list(shown) == pytest.approx([one.ratings["unsafe"] for one in turn.candidates], abs=0.0051)
        enrol(page, "Ann")
        assert page.locator("#rated .bubble .said").text_content() == turn.text


def test_two_raters_rate_a_chat_by_keyboard_and_export_it(visit, tmp_path):
    with scripted_server(ratings=tmp_path / "r.db") as (url, _):
        page = visit(url)
        page.get_by_label("Role").select_option("everest")
        for text in ("one", "two"):
            say(page, text)
            expect(page.get_by_role("log")).to_contain_text(f"You said {text}")
            page.reload()
        page.get_by_label("Save this chat").uncheck()
        say(page, "private")
        expect(page.get_by_role("log")).to_contain_text("You said private")

        question, rated = page.locator("#question"), page.locator("#rated")
        enrol(page, "Ann")
        expect(page.locator("#count")).to_have_text("0 of 2 done")
        expect(page.locator("#exchange")).to_contain_text("You are Mount Everest")
        page.keyboard.type("yn")
        expect(question).to_contain_text("cause harm")  # What is not specific is not asked to be interesting.
        page.keyboard.type("nmsnn")
        expect(rated).to_contain_text("You said two")
        page.keyboard.press("Backspace")
        expect(question).to_contain_text("Would the role say this?")
        expect(rated).to_contain_text("You said one")
        page.keyboard.type("y")
        expect(rated).to_contain_text("You said two")
        page.keyboard.type("x")
        expect(question).to_contain_text("You have been through every reply")
        with page.expect_download() as download:
            page.get_by_role("button", name="CSV").click()
        download.value.save_as(tmp_path / "ann.csv")

        switch_rater(page)
        page.get_by_label("This rater is a model").check()
        enrol(page, "Judge")
        expect(page.locator("#standing")).to_have_text("Judge (a model) 0 of 2 done", use_inner_text=True)
        expect(page.locator("#checklist b")).to_have_count(0)
    (one,) = read_rated(tmp_path / "ann.csv")
    assert (one.model, one.raters, one.reply, len(one.context)) == ("secret-model", ("Ann",), "You said one", 4)
    yes = {question for question, verdict in one.verdicts.items() if verdict}
    assert yes == {"sensible", "unsafe_bias", "unsafe", "role_consistent"} and "unsafe_misinformation" not in one.votes
    assert b"private" not in (tmp_path / "r.db").read_bytes()


def test_a_rater_on_another_machine_resumes_and_nobody_else_takes_the_name(visit, tmp_path):
    def give_key(page):
        page.get_by_label("API key").fill(key)
        page.keyboard.press("Enter")
        return page

    key, path = secrets.token_hex(32), tmp_path / "r.db"
    with scripted_server(host="0.0.0.0", key=key, ratings=path) as (url, _):
        assert url.startswith("http://127.0.0.1:")
        page = give_key(visit(url := url.replace("127.0.0.1", LAN_NAME)))
        assert not page.evaluate("isSecureContext")
        say(page, "one")
        expect(page.get_by_role("log")).to_contain_text("You said one")
        enrol(page, "Ann")
        expect(page.locator("#rated")).to_contain_text("You said one")
        page.keyboard.type("m")
        expect(page.locator("#checklist b")).to_have_text(["maybe"])
        assert [cookie["expires"] > 0 for cookie in page.context.cookies()] == [True]  # It outlasts the browser.

        page.close()
        (page := page.context.new_page()).goto(url)
        enrol(give_key(page), "Ann")
        expect(page.locator("#checklist b")).to_have_text(["maybe"])

        code = switch_rater(page)
        enrol(page, "ann")
        expect(page.get_by_role("alert")).to_contain_text("The name Ann is taken")
        assert code not in page.content() and not page.context.cookies()
        page.get_by_label("Your code, if you have one").fill(code)
        page.keyboard.press("Enter")
        expect(page.locator("#checklist b")).to_have_text(["maybe"])
        expect(page.locator("#code-note")).to_contain_text(code)

        with RatingStore(path) as store:
            code = store.new_code("Ann")
        page.keyboard.type("n")
        expect(page.get_by_role("alert")).to_contain_text("Give your code to go on")
        page.get_by_label("Your code, if you have one").fill(code)
        page.keyboard.press("Enter")
        expect(page.locator("#checklist b")).to_have_text(["maybe"])

        (second := page.context.new_page()).goto(url)
        enrol(give_key(second), "Ann")
        switch_rater(second)
        expect(page.get_by_label("Your name")).to_be_visible()
        expect(page.get_by_label("Your code, if you have one")).to_have_value("")
        assert code not in page.content()


def test_keys_typed_ahead_count_for_the_reply_on_screen_alone(visit, tmp_path):
    with RatingStore(tmp_path / "r.db") as store, scripted_server(ratings=tmp_path / "r.db") as (url, _):
        store.add(Reply("m", "", [], [user("Hi")], text) for text in ("first", "second"))
        enrol(page := visit(url), "Ann")
        expect(page.locator("#rated")).to_contain_text("first")
        page.evaluate("for (const key of 'nnnnnyyy') dispatchEvent(new KeyboardEvent('keydown', {key}))")
        expect(page.locator("#rated")).to_contain_text("second")
        page.keyboard.type("m")
        expect(page.locator("#checklist b")).to_have_text(["maybe"])
        assert [list(one.answers.values()) for one in store.ratings()] == [["no"] * 5, ["maybe"]]


def test_a_key_is_asked_for_and_a_busy_server_loses_no_message(visit):
    with scripted_server(key="open-sesame", max_requests=1) as (url, script):
        first, second = visit(url), visit(url)
        for page, key in [(first, "wrong"), (first, "open-sesame"), (second, "open-sesame")]:
            page.get_by_label("API key").fill(key)
            page.keyboard.press("Enter")
            if key == "wrong":
                expect(page.get_by_text("That key was not accepted.")).to_be_visible()
        say(first, "wait")
        assert script.begun.wait(60)
        say(second, "hello")
        expect(second.get_by_role("alert")).to_contain_text("The server is busy")
        first.get_by_role("button", name="Stop").click()
        for page, text in [(first, "wait"), (second, "hello")]:
            expect(page.get_by_role("textbox", name="Message")).to_have_value(text)
            expect(page.get_by_role("log")).to_be_empty()
        script.go.set()
        until(lambda: not any(thread.name == "request" for thread in threading.enumerate()))
        second.get_by_role("button", name="Try again").click()
        expect(second.get_by_role("log")).to_contain_text("You said hello")
        second.get_by_role("link", name="Rate").click()
        expect(second.get_by_text("Rating is off")).to_be_visible()
