"""The page in a real browser."""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

from rlds_dataset_mod.cli.main import main
from rlds_dataset_mod.viewer import live_scan
from tests.reports.scan.planted import MARKUP, sound_episode
from tests.support import REPOSITORY, F, ids, shard_paths, write_dataset
from tests.viewer.lab import CAMERAS, FIRST_TIME, PLUGIN, TASKS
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


@pytest.fixture(scope="module")
def tab(browser):
    """One for all tests, since each new one costs a process."""
    page, faults = browser.new_page(viewport={"width": 1440, "height": 900}), []
    page.set_default_timeout(60_000)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: "Policy" in message.text and faults.append(message.text))
    page.on("request", lambda r: "//127.0.0.1:" in r.url or faults.append(r.url))
    return page, faults


@pytest.fixture
def page(tab):
    """Fails the test if the page raises, breaks its security policy, or asks another host for anything."""
    page, faults = tab
    faults.clear()
    yield page
    page.evaluate("location.protocol === 'http:' && localStorage.clear()")
    page.goto("about:blank")
    assert not faults


@pytest.fixture(scope="module")
def lab_viewer(lab):
    with serving(lab, "--names=action=shoulder_pan:gripper") as running:
        yield running


def visit(page, viewer, address=""):
    page.goto(viewer.url + address)
    expect(page.locator("#scan-status")).to_have_text("Scan complete")


def names(page):
    return page.locator("#rows .name")


def run_shown_command(page, folder):
    """Runs it in `folder`, beside the downloaded list. Returns what the page says it leaves out."""
    page.click("#show-drop-list")
    with page.expect_download() as download:
        page.click("#download")
    download.value.save_as(folder / download.value.suggested_filename)
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    environment["PYTHONPATH"] = str(REPOSITORY)
    subprocess.run(["sh", "-c", page.text_content("#command")], cwd=folder, env=environment, check=True)
    left_out = page.locator("#left-out li").all_text_contents()
    page.keyboard.press("Escape")
    return left_out


def pixels(canvas):
    flat = canvas.evaluate("c => [...c.getContext('2d').getImageData(0, 0, c.width, c.height).data]")
    return np.reshape(flat, (24, 32, 4))[..., :3]


def test_the_table_sorts_searches_and_filters(page, viewer):
    visit(page, viewer)
    expect(page.locator("#listed-count")).to_have_text("22 episodes")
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
    page.click("#instruction")  # Takes the focus from the finding.
    page.keyboard.press("Space")
    expect(step).not_to_have_text("5 / 15")
    page.keyboard.press("Space")
    expect(page.locator("#play")).to_have_text("Play")
    page.locator("#slider").fill("3")
    expect(step).to_have_text("3 / 15")
    page.click("#instruction")
    page.keyboard.press("ArrowDown")
    expect(page.locator("#episode-name")).to_have_text("train episode 2 · 16 steps")


def test_text_stays_text_and_damage_shows_in_place(page, viewer):
    visit(page, viewer, "#split=train&episode=18")
    expect(page.locator("#step")).to_have_text("0 / 15")
    assert page.locator("#instruction").text_content() == MARKUP
    expect(page.locator("#more figcaption", has_text="observation/<b>force")).to_have_count(1)
    assert page.locator("img, b").count() == 0
    page.keyboard.press("ArrowDown")
    expect(page.locator("#episode-note")).to_contain_text("does not match its CRC")
    page.fill("#search", "3")
    names(page).get_by_text("train 3").click()
    expect(page.locator("#episode-note")).to_have_text("This episode has no steps.")
    page.fill("#search", "0")
    names(page).get_by_text("val 0").click()
    expect(page.locator("#episode-note")).to_be_hidden()
    expect(page.locator("#cameras canvas").first).to_be_visible()


def test_ticked_episodes_survive_a_reload_and_the_shown_command_drops_them(page, viewer, tmp_path):
    visit(page, viewer)
    page.select_option("#finding-filter", "any")
    page.check("#tick-all")
    for name in ("train 4", "train 19"):
        page.get_by_label(f"Drop {name}").uncheck()
    page.select_option("#finding-filter", "")
    names(page).get_by_text("train 16").click()
    page.keyboard.press("x")
    page.reload()
    expect(page.locator("#scan-status")).to_have_text("Scan complete")
    expect(page.locator("#ticked-count")).to_have_text("15")
    left_out = run_shown_command(page, tmp_path)
    assert left_out[:2] == ["15 ticked episodes", "1 damaged episode that you did not tick: train 19"]
    _, downloaded = sorted(path.name for path in tmp_path.iterdir())
    cleaned = tmp_path / "cleaned" / "robot" / "1.0.0"
    assert (ids(cleaned), ids(cleaned, "val")) == ([0, 4, 15, 17, 18], [20])
    for name in ("train 16", "train 17"):
        page.get_by_label(f"Drop {name}").click()
    page.get_by_role("button", name="Drop-list (15)").click()
    expect(page.locator("#command")).to_contain_text("drop-15-")
    assert downloaded not in page.text_content("#command")


def test_before_and_after_play_side_by_side(page, planted):
    mods = "flip_image_channels(keys='wrist'),subsample_steps(every=2),cast_features('state','float16')"
    with serving(planted, f"--mods={mods}") as viewer:
        visit(page, viewer, "#split=train&episode=0&step=6")
        expect(page.locator("#step")).to_have_text("6 / 15")
        before, after = page.locator(".camera-group", has_text="wrist").locator("canvas").all()
        frame = sound_episode(0)["steps"][6]["observation"]["wrist"]
        assert np.array_equal(pixels(before), frame) and np.array_equal(pixels(after), frame[..., ::-1])
        values = page.locator(".plot.state.after output")
        expect(values).to_have_text([re.compile(r"\d")] * 3)
        page.keyboard.press("ArrowRight")
        expect(page.get_by_text("This step is dropped")).to_have_count(3)
        expect(values).to_have_text([""] * 3)
        assert "L" not in page.locator(".plot.state.after path").first.get_attribute("d")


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


def test_a_task_lists_only_itself_and_every_task_can_be_reached(page, lab_viewer):
    visit(page, lab_viewer)
    page.get_by_title("open the drawer", exact=True).last.click()
    expect(names(page)).to_have_text(["train 0", "train 2"])
    page.check("#tick-all")
    expect(page.locator("#ticked-count")).to_have_text("2")
    page.click("#task-filter")
    page.get_by_role("button", name="Show all 15").click()
    assert page.locator(".tasks .bars button").all_inner_texts()[-1].startswith(TASKS[-1])
    cell = page.locator("#rows .instruction").nth(3)
    assert cell.inner_text() == "wipe   the table" and cell.bounding_box()["width"] > 350


def test_undo_brings_back_what_was_ticked_by_hand(page, lab_viewer):
    visit(page, lab_viewer)
    page.get_by_label("Drop train 3").check()
    page.click("#tick-all")
    page.click("#tick-all")
    expect(page.locator("#ticked-count")).to_have_text("0")
    page.click("#undo")
    page.keyboard.press("Control+z")
    expect(page.locator("#rows .ticked .name")).to_have_text(["train 3"])


def test_an_open_tab_follows_a_restart_and_ticks_follow_ids(page, lab, planted, tmp_path):
    folder = tmp_path / "robot" / "1.0.0"

    def shuffle(seed):
        flags = [f"--target_dir={tmp_path}", "--shuffle", f"--seed={seed}", "--overwrite", "--n_workers=1"]
        assert main(["modify", str(lab), *flags]) == 0
        return ids(folder)

    recording = shuffle(1)[2]
    with serving(folder) as viewer:
        visit(page, viewer, "#split=train&episode=2")
        page.check("#tick-episode")
        expect(page.locator("#origin")).to_contain_text(f"from {shard_paths(lab)[0].name}#{recording} · id ")
    expect(page.locator("#alerts")).to_contain_text("The viewer does not answer")
    place = shuffle(2).index(recording)
    assert place != 2
    with serving(folder, port=viewer.port):
        expect(page.locator("#alerts span")).to_have_text([re.compile("started again with other data")])
        expect(page.locator("#rows .ticked .name")).to_have_text([f"train {place}"])
        expect(page.locator("#player")).to_be_hidden()
    with serving(planted, port=viewer.port):
        expect(page.locator("#counts")).to_have_text("20 train, 2 val")
        expect(page.locator("#ticked-count")).to_have_text("0")


def test_the_ticks_of_release_0_2_0_are_taken_over(page, viewer):
    visit(page, viewer)
    key = f"drop-list {viewer.json('/api/dataset')['id']}"
    page.evaluate("key => localStorage.setItem(key, '[3,21]')", key)
    for _ in range(2):
        page.reload()
        page.select_option("#finding-filter", "ticked")
        expect(page.locator("#ticked-count")).to_have_text("2")
        expect(names(page)).to_have_text(["train 3", "val 1"])


def test_the_command_carries_the_flags_and_says_what_is_never_read(page, planted, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    copy = shutil.copytree(planted, tmp_path / "my data" / "robot" / "1.0.0")
    shard_paths(copy)[1].unlink()
    Path("it's.py").write_text(PLUGIN)
    Path("first.txt").write_text("0")
    mods = 'select_episodes(file="first.txt", invert=True), limit_episodes(4, seed=1), mark'
    flags = ["--dataset=robot", "--data_dir=my data", "--splits=train", "--plugin=it's.py", f"--mods={mods}"]
    with serving(*flags, "--names=action=x:y:z:$HOME") as viewer:
        afters = [viewer.json(f"/api/episode?split=train&episode={n}")["after"] for n in range(10)]
        shown = [number for number, after in enumerate(afters) if "steps" in after]
        visit(page, viewer)
        expect(page.locator("#alerts")).to_contain_text("1 missing shard")
        page.get_by_label(f"Drop train {shown[1]}").check()
        assert run_shown_command(page, tmp_path)[:4] == [
            "1 ticked episode",
            f"10 episodes whose files are missing: {shard_paths(copy)[1].name}",
            "2 episodes outside --splits",
            "any episode that the mods drop",
        ]
        assert str(tmp_path) in page.text_content("#drop-folder")
    cleaned = tmp_path / "cleaned" / "robot" / "1.0.0"
    assert ids(cleaned) == [1000 + number for number in shown if number != shown[1]]
    assert "$HOME" in (cleaned / "provenance.json").read_text()


def test_a_lerobot_dataset_plays_and_stays_lerobot(page, planted, tmp_path):
    pytest.importorskip("av")
    flags = ["--to=lerobot", "--fps=10", "--splits=val", "--mods=drop_features(['depth','<b>force'])"]
    assert main(["convert", str(planted), f"--target_dir={tmp_path}", *flags, "--n_workers=1"]) == 0
    with serving(tmp_path / "robot", "--mods=subsample_steps(2)") as viewer:
        ((split, _, _),) = viewer.json("/api/dataset")["spans"][:1]
        visit(page, viewer, f"#split={split}&episode=0&step=4")
        expect(page.locator("#step")).to_have_text("4 / 15")
        camera = page.locator(".camera", has_text="before: image")
        expect(camera).to_contain_text("24x32 h264")
        frames = [step["observation"]["image"] for step in sound_episode(20)["steps"]]
        assert np.abs(pixels(camera.locator("canvas")) - frames).mean(axis=(1, 2, 3)).argmin() == 4
        expect(page.locator("#changes dl")).to_have_text("Steps a second10 → 5")
        page.keyboard.press("x")
        run_shown_command(page, tmp_path)
    info = json.loads((tmp_path / "cleaned" / "robot" / "meta" / "info.json").read_text())
    assert (info["total_episodes"], info["total_frames"], info["fps"]) == (1, 8, 5)


def test_episodes_that_are_not_yet_scanned_do_not_count_as_clean(page, lab, monkeypatch):
    scan, may_go_on = live_scan.scan_batches, threading.Event()

    def held_up(*arguments):
        rows = [facts for batch in scan(*arguments) for facts in batch]
        yield rows[:2]
        may_go_on.wait()
        yield rows[2:]

    monkeypatch.setattr(live_scan, "scan_batches", held_up)
    with serving(lab) as viewer:
        page.goto(viewer.url + "#finding=unscanned")
        expect(names(page)).to_have_count(len(TASKS) - 2)
        expect(page.locator("#rows .unscanned")).to_have_count(len(TASKS) - 2)
        page.get_by_label("Drop train 5").check()
        page.click("#show-drop-list")
        expect(page.locator("#left-out")).to_contain_text("14 episodes not yet scanned")
        page.keyboard.press("Escape")
        for finding, search in (("none", ""), ("", "drawer")):
            page.select_option("#finding-filter", finding)
            page.fill("#search", search)
            expect(names(page)).to_have_text(["train 0", "train 1"])
            expect(page.locator("#partial")).to_contain_text("partial: 14 episodes not scanned yet")
        may_go_on.set()
        expect(names(page)).to_have_count(3)
        expect(page.locator("#partial")).to_be_hidden()


def test_values_and_frames_are_shown_as_a_trainer_gets_them(page, lab_viewer):
    visit(page, lab_viewer, "#split=train&episode=3&step=1")
    expect(page.locator(".plot.action output")).to_have_text(["3274", "1.5"])
    expect(page.locator(".plot.action .names span")).to_have_text(["shoulder_pan", "gripper"])
    assert page.inner_text("#instruction") == "wipe   the table"
    page.click("#more summary")
    for key, value in (("seconds", "1700000000.125"), ("nanoseconds", str(FIRST_TIME + 10**8))):
        plot = page.locator(".plot", has=page.get_by_text(key, exact=True))
        expect(plot.locator("output")).to_have_text(value)
        expect(plot.locator("path")).not_to_have_class("flat")
    # Its EXIF data asks for a quarter turn, and only its top left corner is white.
    corner = "c => [c.width, c.height, c.getContext('2d').getImageData(5, 5, 1, 1).data[0] > 200]"
    assert page.locator("canvas").first.evaluate(corner) == [640, 480, True]


def test_cameras_use_the_window(page, lab_viewer):
    def widths():
        return [canvas.bounding_box()["width"] for canvas in page.locator("canvas:visible").all()]

    visit(page, lab_viewer, "#split=train&episode=0")
    for canvas in [page.locator("canvas").nth(number) for number in range(len(CAMERAS))]:
        expect(canvas).to_be_in_viewport(ratio=1)
    assert min(widths()) >= 320
    expect(page.locator(".plot.action")).to_be_in_viewport(ratio=1)
    page.get_by_label("Enlarge left").click()
    assert len(widths()) == 1 and widths()[0] > 800
    page.keyboard.press("Escape")
    page.click("#fold-list")
    expect(page.locator("#list")).to_be_hidden()
    assert len(widths()) == 4 and page.locator("#player").bounding_box()["width"] == 1440


def test_a_reload_keeps_the_view_and_a_focused_control_gets_its_keys(page, lab_viewer):
    visit(page, lab_viewer, "#split=train&episode=99")
    expect(page.locator("#alerts")).to_contain_text("no episode 99")
    names(page).get_by_text("train 2").click()
    expect(page.locator("#alerts")).to_be_empty()
    expect(page.locator("#step")).to_have_text("0 / 2")
    page.locator("#rate").press("ArrowDown")
    expect(page.locator("#rate")).to_have_value("15")
    page.locator("#tick-episode").press("Space")
    expect(page.locator("#tick-episode")).to_be_checked()
    expect(page.locator("#play")).to_have_text("Play")
    page.fill("#search", "drawer")
    page.select_option("#finding-filter", "none")
    page.click("[data-sort=position]")
    page.evaluate("document.body.dispatchEvent(new KeyboardEvent('keydown', {key: 'End', bubbles: true}))")
    page.reload()
    expect(page.locator("#step")).to_have_text("2 / 2")
    expect(names(page)).to_have_text(["train 2", "train 1", "train 0"])
    expect(page.locator("#finding-filter")).to_have_value("none")


def test_a_mods_error_is_shown_whole_and_only_at_its_step(page, planted, tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN)
    with serving(planted, f"--plugin={tmp_path / 'mine.py'}", "--mods=mark,fussy") as viewer:
        visit(page, viewer, "#split=train&episode=15&step=1")
        faults = page.locator("#frame-faults")
        expect(faults).to_contain_text(
            re.compile(r"^A mod failed .*mine\.py.*ValueError: too dark$", re.DOTALL)
        )
        expect(page.locator("#player")).not_to_contain_text("Damaged")
        expect(page.locator("#changes dl")).to_have_text("id15 → 1015")
        page.keyboard.press("ArrowRight")
        expect(faults).to_be_hidden()


@pytest.mark.parametrize("has_frames", [True, False])
def test_the_steps_of_a_mod_dataset_are_paired_truly_or_not_at_all(page, planted, tmp_path, has_frames):
    (tmp_path / "mine.py").write_text(PLUGIN)
    numbers_only = "drop_features(['image','wrist','depth','<b>force'])"
    mods = "skip_three" if has_frames else f"{numbers_only},skip_three"
    with serving(planted, f"--plugin={tmp_path / 'mine.py'}", f"--mods={mods}", "--splits=val") as viewer:
        visit(page, viewer, "#split=val&episode=0&step=2")
        expect(page.locator("#step")).to_have_text("2 / 15")
        if has_frames:
            expect(page.get_by_text("This step is dropped")).to_have_count(3)
            page.keyboard.press("ArrowRight")
            expect(page.locator("#step")).to_have_text("3 / 15")
            before, after = page.locator(".camera-group", has_text="wrist").locator("canvas").all()
            assert np.array_equal(pixels(before), pixels(after))
        else:
            expect(page.locator("#episode-note")).to_contain_text("It is not known which step")
        expect(page.locator("#dropped-steps i")).to_have_count(int(has_frames))


def test_depth_gets_its_range_from_frames_that_hold_some(page, tmp_path):
    holes, slope = np.zeros((8, 8), np.float32), np.repeat(np.float32([2, 4]), 32).reshape(8, 8)
    depth = F.Tensor(shape=(8, 8), dtype=np.float32)
    features = {"steps": F.Dataset({"depth": depth, "depth_off": depth})}
    steps = [{"depth": slope if step == 1 else holes, "depth_off": holes} for step in range(5)]
    with serving(write_dataset(tmp_path, features, {"train": [{"steps": steps}]})) as viewer:
        visit(page, viewer, "#split=train&episode=0")
        expect(page.locator(".camera .quiet")).to_have_text(["8x8, 2 to 4", "8x8, only holes found"])
