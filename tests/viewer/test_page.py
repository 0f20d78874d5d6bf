"""The page in a real browser."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.reports.scan.planted import MARKUP, sound_episode
from tests.support import F, ids, write_dataset
from tests.viewer.serving import serving

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="there is no Chromium on PATH")
NO_BACKGROUND_NETWORKING = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=60_000)
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM, args=NO_BACKGROUND_NETWORKING)


@pytest.fixture
def page(browser):
    """Fails the test if the page raises, breaks its security policy, or asks another host for anything."""
    faults = []
    with browser.new_context(viewport={"width": 1280, "height": 900}) as context:
        page = context.new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: "Policy" in message.text and faults.append(message.text))
        page.on("request", lambda r: "//127.0.0.1:" in r.url or faults.append(r.url))
        yield page
    assert not faults


def visit(page, viewer, address=""):
    page.goto(viewer.url + address)
    expect(page.locator("#scan-status")).to_have_text("Scan complete")


def names(page):
    return page.locator("#rows .name")


def pixels(canvas):
    flat = canvas.evaluate("c => [...c.getContext('2d').getImageData(0, 0, c.width, c.height).data]")
    return np.reshape(flat, (24, 32, 4))[..., :3]


def test_the_table_sorts_searches_and_filters(page, viewer):
    visit(page, viewer)
    expect(names(page)).to_have_count(22)
    expect(page.locator(".actions figcaption")).to_have_text([f"action[{n}]" for n in range(4)])
    page.get_by_role("button", name="Steps", exact=False).first.click()
    expect(names(page).first).to_have_text("train 4")
    page.locator(".findings button", has_text="duplicate").click()
    expect(names(page)).to_have_text(["train 12", "val 1"])
    page.fill("#search", "CUPS stack")
    expect(names(page)).to_have_text(["val 1"])
    page.select_option("#finding-filter", "none")
    expect(names(page)).to_have_text(["train 17", "train 15"])


def test_an_episode_plays_with_its_cameras_and_plots_in_step(page, viewer):
    steps = sound_episode(1)["steps"]
    visit(page, viewer, "#split=train&episode=1&step=9")
    step, wrist = page.locator("#step"), page.locator(".camera", has_text="wrist").locator("canvas")
    for key, number in ((None, 9), ("ArrowRight", 10), ("Shift+ArrowLeft", 0), ("End", 15)):
        if key:
            page.keyboard.press(key)
        expect(step).to_have_text(f"{number} / 15")
        assert np.array_equal(pixels(wrist), steps[number]["observation"]["wrist"])
        shown = list(map(float, page.locator(".plot.action output").all_text_contents()))
        assert shown == pytest.approx(steps[number]["action"], rel=0.01)
    page.locator("#findings button").click()
    expect(page.locator(".plot.action output").nth(1)).to_have_text("nan")
    expect(page.locator(".plot.action .mark")).to_have_count(1)
    expect(page).to_have_url(re.compile("#split=train&episode=1&step=5$"))
    page.keyboard.press("Space")
    expect(step).not_to_have_text("5 / 15")
    page.keyboard.press("Space")
    expect(page.locator("#play")).to_have_text("Play")
    page.locator("#slider").fill("3")
    expect(step).to_have_text("3 / 15")
    page.keyboard.press("ArrowDown")
    expect(page.locator("#episode-name")).to_have_text("train episode 2 · 16 steps")


def test_text_stays_text_and_damage_shows_in_place(page, viewer):
    visit(page, viewer, "#split=train&episode=18")
    expect(page.locator("#step")).to_have_text("0 / 15")
    assert page.locator("#instruction").text_content() == MARKUP
    expect(page.locator("#more figcaption", has_text="observation/<b>force")).to_have_count(1)
    assert page.locator("img, b").count() == 0
    names(page).get_by_text("train 19").click()
    expect(page.locator("#episode-note")).to_contain_text("does not match its CRC")
    names(page).get_by_text("train 3").click()
    expect(page.locator("#episode-note")).to_have_text("This episode has no steps.")
    names(page).get_by_text("val 0").click()
    expect(page.locator("#cameras canvas").first).to_be_visible()


def test_ticked_episodes_survive_a_reload_and_the_shown_command_drops_them(page, viewer, tmp_path):
    visit(page, viewer)
    page.select_option("#finding-filter", "any")
    page.check("#tick-all")
    page.get_by_label("Drop train 4").uncheck()
    page.select_option("#finding-filter", "")
    names(page).get_by_text("train 16").click()
    page.keyboard.press("x")
    page.reload()
    expect(page.locator("#scan-status")).to_have_text("Scan complete")
    page.get_by_role("button", name="Drop-list (16)").click()
    with page.expect_download() as download:
        page.click("#download")
    download.value.save_as(tmp_path / download.value.suggested_filename)
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    command = f"{page.text_content('#command')} --n_workers=1"
    subprocess.run(["sh", "-c", command], cwd=tmp_path, env=environment, check=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cleaned", download.value.suggested_filename]
    cleaned = tmp_path / "cleaned" / "robot" / "1.0.0"
    assert (ids(cleaned), ids(cleaned, "val")) == ([0, 4, 15, 17, 18], [20])
    page.keyboard.press("Escape")
    for name in ("train 16", "train 17"):
        page.get_by_label(f"Drop {name}").click()
    page.get_by_role("button", name="Drop-list (16)").click()
    assert download.value.suggested_filename not in page.text_content("#command")


def test_before_and_after_play_side_by_side(page, planted):
    with serving(planted, "--mods=flip_image_channels(keys='wrist'),subsample_steps(every=2)") as viewer:
        visit(page, viewer, "#split=train&episode=0&step=6")
        expect(page.locator("#step")).to_have_text("6 / 15")
        before, after = page.locator(".camera-group", has_text="wrist").locator("canvas").all()
        frame = sound_episode(0)["steps"][6]["observation"]["wrist"]
        assert np.array_equal(pixels(before), frame) and np.array_equal(pixels(after), frame[..., ::-1])
        page.keyboard.press("ArrowRight")
        expect(page.get_by_text("This step is dropped")).to_have_count(3)


def test_only_the_rows_in_sight_are_elements(page, tmp_path):
    features = {"steps": F.Dataset({"action": np.float32})}
    episodes = [{"steps": [{"action": number}]} for number in range(600)]
    with serving(write_dataset(tmp_path, features, {"train": episodes})) as viewer:
        visit(page, viewer, "#split=train&episode=450")
        expect(page.locator("#rows .selected .name")).to_have_text("train 450")
        expect(page.locator(".plot.action output")).to_have_text("450")
        page.locator("#scroller").evaluate("list => list.scrollTop = list.scrollHeight")
        expect(names(page).last).to_have_text("train 599")
        expect(names(page).last).to_be_in_viewport()
        assert names(page).count() < 40
