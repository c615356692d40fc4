"""The HTML report in headless Chromium, and the tables."""

import csv
import os
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from arranging import arranged, crowd, piece, room
from PIL import Image
from selenium import webdriver
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.wait import WebDriverWait
from staging import PAPER, posed, scene_of, turn, vector

from volparts.parts import Ground
from volparts.report import Report
from volparts.report.preview import preview
from volparts.vocabulary import parse_vocabulary

NASTY = "=</script><img src=x onerror=document.title=1> & #?%.jpg".replace("/", "\\")
VOLUME = "</script><b>rod"
LONG_NAME = "holiday/summer_in_the_mountains/kitchen_table_after_breakfast.jpg"
# Near the slider's steps, where rounding once or twice would change a count.
PROBABILITIES = (0.29, 0.57, 0.696, 0.80497, 0.896, 0.89996, 0.9, 0.9851, 0.98999, 0.99, 0.99999, 1.0)
DEADLINE = 30  # seconds
# Runs before the page. It counts each canvas's drawings, and keeps the numbers of the last.
SPY = """
const pens = CanvasRenderingContext2D.prototype;
const { putImageData, fillText } = pens;
pens.putImageData = function (...values) {
  window.drawings = (window.drawings ?? 0) + 1;
  this.canvas.numbers = [];
  putImageData.apply(this, values);
};
pens.fillText = function (text, x, y) {
  const scale = this.canvas.clientWidth / this.canvas.width;
  this.canvas.numbers.push({ text, x: x * scale, y: y * scale, width: this.measureText(text).width * scale });
  fillText.call(this, text, x, y);
};
"""


def can_before_a_box():
    """The middle of what shows of the box lies on the can."""
    return arranged(
        piece("cuboid", (0.3, 0.1, 0.2), (0, 0.9, 0.1)), piece("cylinder", (0.1, 0.1, 0.25), (0, 0.78, 0.125), object=1)
    )


def crowd_and_a_far_part():
    scene = crowd()
    far = arranged(piece("cuboid", (1, 1, 1), (-3, 9, 0.5), object=5)).parts[0]
    return replace(scene, parts=[*scene.parts, replace(far, id=6)])


def write_report_in_metres(folder):
    partly_scaled = replace(crowd(), parts=crowd().parts[:4], unscaled_parts=crowd().parts[4:])
    scenes = {"can": can_before_a_box(), "far": crowd_and_a_far_part(), "room": room(), LONG_NAME: crowd()}
    report = Report()
    for place, (name, scene) in enumerate((scenes | {"glass": partly_scaled, "empty": arranged()}).items()):
        report.add(place, name, NASTY, preview(scene))
    report.write(folder, ".metres", [(LONG_NAME.replace("table", "chair"), "the file is damaged or incomplete")])


def write_large_report(folder):
    """Of 2,000 photos, with six parts each."""
    previews = []
    for probabilities in np.random.default_rng(0).choice(PROBABILITIES, (40, 6)):
        scene = crowd()
        for part, probability in zip(scene.parts, probabilities, strict=True):
            part.probability = probability
        previews.append(preview(scene))
    report = Report()
    for number in range(2000):
        report.add(number, f"{number}.jpg", NASTY, previews[number % len(previews)])
    report.write(folder, ".large", [])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, report = tmp_path_factory.mktemp("report"), Report()
    rod = parse_vocabulary({VOLUME: PAPER["cylinder"].definition})[VOLUME]
    report.add(0, NASTY, NASTY, preview(scene_of((rod, posed("cylinder")[1]))))
    Image.new("RGB", (40, 30)).save(folder / NASTY)
    singles = [scene_of(posed(name)) for name in PAPER]
    singles[0].parts[0].probability = 0.6
    singles[1].parts[0].probability = 0.706
    previews = [preview(scene) for scene in singles]
    for number in range(1, 1001):
        report.add(number, f"{number}.jpg", None, previews[number % 5])
    report.write(folder, "", [("<i>.jpg", "not an <b>image")])
    report = Report()
    # A rod through a slab: no order of their triangles draws both right.
    slab, rod = posed("cuboid", torch.eye(3), (0, 0, 3)), posed("cylinder", turn(0, 1.2, 0), (0, 0, 3))
    objects = (slab[0], slab[1]._replace(size=vector(2, 2, 0.1))), (rod[0], rod[1]._replace(size=vector(0.3, 0.3, 1.6)))
    scene = replace(scene_of(*objects), ground=Ground(np.array([0, -1.0, 0]), 1))
    for number in range(30):
        report.add(number, f"Café {number}.jpg", NASTY, preview(scene))
    report.write(folder, ".scenes", [("Crème.jpg", "damaged")])
    write_report_in_metres(folder)
    write_large_report(folder)
    return folder


@pytest.fixture(scope="module")
def browser():
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("chromium and chromedriver are not installed")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    flags = ["headless", "disable-gpu", "disable-background-networking", "disable-component-update", "no-first-run"]
    for flag in flags + ["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        driver.set_script_timeout(DEADLINE)
        driver.set_page_load_timeout(DEADLINE)
        driver.execute_cdp_cmd("Page.addScriptToEvaluateOnNewDocument", {"source": SPY})
        yield driver


@pytest.fixture
def page(browser, folder):
    browser.set_window_size(1200, 800)
    browser.get("about:blank")
    browser.get((folder / "report.html").as_uri())
    yield lambda selector: browser.find_element("css selector", selector)
    assert not browser.get_log("browser")


def settle(browser):
    """Wait for the frames in which a view learns that it is on the screen, and is drawn."""
    browser.execute_async_script("""
        const frame = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
        frame().then(frame).then(frame).then(arguments[0]);
    """)


def picture_of(browser, canvas):
    settle(browser)
    return browser.execute_script("return arguments[0].toDataURL()", canvas)


def test_names_stay_text_and_the_overlay_loads(browser, page):
    assert (page("h2").text, browser.title) == (NASTY, "volparts report")
    assert VOLUME in page("article table").text and "not an <b>image" in page("#failures").text
    assert (
        browser.execute_async_script(
            "const i = document.images[0]; i.decode().then(() => arguments[0](i.naturalWidth))"
        )
        == 40
    )


def test_a_thousand_photos_are_paged_and_filtered(browser, page):
    assert page("#count").text == "1001 of 1001 photos, 1001 parts, 1 failed; page 1 of 42"
    page("#next").click()
    assert page("h2").text == "24.jpg" and len(browser.find_elements("tag name", "article")) == 24
    page("option[value=cuboid]").click()
    assert page("#count").text.startswith("200 of")
    page("#least").send_keys(Keys.PAGE_UP * 7)
    assert page("#count").text.startswith("0 of")
    page("option").click()
    assert page("#count").text.startswith("801 of")


def test_the_view_turns_and_goes_back(browser, page):
    def picture():
        return picture_of(browser, page("canvas"))

    before = picture()
    webdriver.ActionChains(browser).drag_and_drop_by_offset(page("canvas"), 40, 30).perform()
    assert picture() != before
    webdriver.ActionChains(browser).double_click(page("canvas")).perform()
    assert picture() == before


@pytest.fixture
def scenes(browser, folder, page):
    browser.get((folder / "report.scenes.html").as_uri())
    return page


def pixel(browser, x, y):
    """Return the colour at shares of the first view's width and height."""
    settle(browser)
    script = """
        const canvas = document.querySelector("canvas");
        const [x, y] = arguments;
        return [...canvas.getContext("2d").getImageData(x * canvas.width, y * canvas.height, 1, 1).data];
    """
    return browser.execute_script(script, x, y)


def test_a_view_draws_what_is_nearest_and_lights_up_with_its_row(browser, scenes):
    def marked_at(across):
        webdriver.ActionChains(browser).move_to_element_with_offset(scenes("canvas"), across, 0).perform()
        return scenes(".marked td").text

    assert (marked_at(-35), marked_at(35)) == ("1", "0")  # the rod's near end, and where its far end is hidden
    before = pixel(browser, 0.5, 0.69)
    webdriver.ActionChains(browser).move_to_element(scenes("tbody tr:nth-child(2)")).perform()
    assert scenes(".marked td").text == "1" and pixel(browser, 0.5, 0.69) != before
    assert any(pixel(browser, 0.02, y)[3] for y in np.arange(0.6, 1, 0.003))  # the ground's grid


def test_back_and_a_reload_keep_the_filters_and_the_page(browser, scenes):
    scenes("option[value=cuboid]").click()
    scenes("#next").click()
    expected = "30 of 30 photos, 30 parts, 1 failed; page 2 of 2"
    scenes("img").click()
    browser.back()
    assert (scenes("#count").text, scenes("#volume").get_property("value")) == (expected, "cuboid")
    browser.refresh()
    assert (scenes("#count").text, scenes("h2").text) == (expected, "Café 24.jpg")


def test_the_first_click_after_typing_counts(scenes):
    scenes("#name").send_keys("caf")
    scenes("#next").click()
    assert scenes("#count").text.endswith("page 2 of 2")


def test_a_name_is_found_without_its_accents_and_among_the_failures(scenes):
    scenes("#name").send_keys("cafe 7 ")
    assert scenes("#count").text.startswith("1 of 30 photos, 2 parts;") and not scenes("#failures").is_displayed()
    scenes("#name").send_keys(Keys.BACKSPACE * 7, "creme")
    assert (
        scenes("#count").text.startswith("0 of 30 photos, 0 parts, 1 failed") and "damaged" in scenes("#failures").text
    )


def test_a_row_stays_at_the_probability_that_it_shows(page):
    page("#name").send_keys("996")
    page("#least").send_keys(Keys.PAGE_UP * 7)
    assert page("#shown").text == page("article td:nth-child(3)").text == "0.70"


def test_a_phone_shows_everything_at_a_usable_size(browser, scenes):
    browser.execute_cdp_cmd(
        "Emulation.setDeviceMetricsOverride", {"width": 390, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    )
    try:
        assert browser.execute_script("return document.documentElement.scrollWidth") <= 390
        assert scenes("canvas").size["width"] > 300
    finally:
        browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def test_the_keyboard_alone_is_enough(browser, scenes):
    def press(*keys):
        webdriver.ActionChains(browser).send_keys(*keys).perform()

    scenes("#next").send_keys(Keys.ENTER)
    assert browser.switch_to.active_element == scenes("#next") and scenes("img").get_attribute("alt").startswith(
        "Café 24"
    )
    press(Keys.TAB * 3)
    canvas = browser.switch_to.active_element
    before = picture_of(browser, canvas)
    for key, same in ((Keys.LEFT, False), (Keys.HOME, True), ("+", False), (Keys.HOME, True)):
        press(key)
        assert (picture_of(browser, canvas) == before) == same
    press(Keys.TAB * 25)
    for _ in range(25):
        webdriver.ActionChains(browser).key_down(Keys.SHIFT).send_keys(Keys.TAB).key_up(Keys.SHIFT).perform()
        top = browser.execute_script("return document.activeElement.getBoundingClientRect().top")
        assert top >= scenes("header").size["height"] - 1


def read_table(path):
    with path.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_the_table_holds_no_formula(folder):
    rows = read_table(folder / "parts.csv")
    assert (len(rows), rows[0]["file"], rows[0]["volume"]) == (1001, f"'{NASTY}", VOLUME)


@pytest.fixture
def open_report(browser, folder, page):
    def open_report(tag, filters=""):
        browser.get("about:blank")
        browser.get(f"{(folder / f'report.{tag}.html').as_uri()}#{filters}")
        settle(browser)
        return page

    return open_report


def slide_to(browser, steps):
    """Move the slider as a drag does, and return the count of parts at each step."""
    script = """
        const slider = document.getElementById("least");
        return arguments[0].map((step) => {
            slider.value = step / 100;
            slider.dispatchEvent(new Event("input"));
            return document.getElementById("count").textContent;
        });
    """
    return [int(re.search(r"(\d+) parts", text)[1]) for text in browser.execute_script(script, list(steps))]


@pytest.mark.parametrize(("volume", "kind"), [("", ""), ("cylinder", ""), ("cylinder", "named"), ("", "approximate")])
def test_the_counts_are_those_of_the_table_at_every_step_of_the_slider(browser, folder, open_report, volume, kind):
    marks = {"": ("true", "false"), "named": ("false",), "approximate": ("true",)}[kind]
    rows = [row for row in read_table(folder / "parts.large.csv") if volume in ("", row["volume"])]
    probabilities = np.array([float(row["probability"]) for row in rows if row["approximate"] in marks])
    assert set(probabilities) <= set(PROBABILITIES) and len(probabilities) >= 2000
    open_report("large", f"volume={volume}&kind={kind}")
    assert slide_to(browser, range(101)) == [(probabilities >= step / 100).sum() for step in range(101)]


def test_the_slider_draws_only_the_views_on_the_screen_whose_parts_change(browser, open_report):
    def drawings_for(steps):
        browser.execute_script("window.drawings = 0")
        slide_to(browser, steps)
        settle(browser)
        return browser.execute_script("return drawings")

    page = open_report("large")
    on_screen = browser.execute_script("return drawings")
    assert 0 < on_screen <= 6
    page("canvas").send_keys(Keys.RIGHT)
    turned = picture_of(browser, page("canvas"))
    assert drawings_for(range(1, 30)) == 0  # no part is less probable
    assert 0 < drawings_for(range(30, 81)) <= on_screen
    slide_to(browser, [0])
    assert picture_of(browser, page("canvas")) == turned


def test_a_view_is_drawn_when_it_is_scrolled_to(browser, open_report):
    open_report("large")
    last = browser.find_elements("tag name", "canvas")[-1]
    assert last.get_property("numbers") is None
    browser.execute_script("arguments[0].scrollIntoView()", last)
    assert len(numbers_of(browser, last)) >= 5


def numbers_of(browser, canvas):
    settle(browser)
    return canvas.get_property("numbers")


def row_lit_under(browser, canvas, number):
    """Point at a number in a view, and return the id of the row that lights up."""
    script = """
        const [canvas, { x, y }] = arguments;
        const box = canvas.getBoundingClientRect();
        canvas.dispatchEvent(new PointerEvent("pointermove", { clientX: box.left + x, clientY: box.top + y }));
        const id = document.querySelector(".marked td")?.textContent;
        canvas.dispatchEvent(new PointerEvent("pointerleave"));
        return id;
    """
    return browser.execute_script(script, canvas, number)


def on_their_solids(browser, canvas):
    """Check that no number lies on another's solid, on another number or over the rim. Return those on their own."""
    numbers = numbers_of(browser, canvas)
    size = canvas.size
    own = set()
    for index, number in enumerate(numbers):
        assert number["width"] / 2 <= number["x"] <= size["width"] - number["width"] / 2
        assert 6 <= number["y"] <= size["height"] - 6
        for other in numbers[:index]:
            apart = abs(number["x"] - other["x"]) >= (number["width"] + other["width"]) / 2
            assert apart or abs(number["y"] - other["y"]) >= 13
        lit = row_lit_under(browser, canvas, number)
        assert lit in (number["text"], None)
        own.add(lit)
    return own - {None}


def test_each_number_lies_on_its_own_solid_however_the_view_is_turned(browser, open_report):
    canvas = open_report("metres", "name=can")("canvas")
    for _ in range(4):
        assert on_their_solids(browser, canvas) == {"0", "1"}
        canvas.send_keys(Keys.RIGHT * 2)


def test_a_room_lists_its_named_parts_first_and_its_numbers_stay_apart(browser, open_report):
    page = open_report("metres", "name=room")
    assert page("#count").text.startswith("1 of 6 photos, 100 parts (87 approximate)")
    ids = [cell.text for cell in browser.find_elements("css selector", "td:first-child")]
    assert ids == [str(number) for number in range(0, 96, 8)]
    page(".more").click()
    assert len(browser.find_elements("css selector", "tbody tr")) == 100
    assert page("tr.approximate").text.startswith("~1 approximate cylinder")
    page("canvas").send_keys(Keys.RIGHT * 3, Keys.DOWN * 2)
    assert len(on_their_solids(browser, page("canvas"))) > 25
    page("option[value=named]").click()
    assert {number["text"] for number in numbers_of(browser, page("canvas"))} == {*ids, "96"}


def test_the_near_parts_of_a_scene_with_a_far_one_can_be_zoomed_to(browser, open_report):
    page = open_report("metres", "name=far")
    canvas = page("canvas")
    canvas.send_keys(Keys.RIGHT * 6)
    assert len(on_their_solids(browser, canvas) - {"6"}) <= 1
    assert {"0", "6"} <= {number["text"] for number in numbers_of(browser, canvas)}
    for _ in range(7):
        page("figcaption button").click()
    assert {"0", "1", "4"} <= on_their_solids(browser, canvas)
    page("tbody tr:nth-child(6)").click()  # the far part's
    canvas.send_keys("-" * 6)
    assert "6" in on_their_solids(browser, canvas)


def test_the_wheel_scrolls_the_page_and_with_ctrl_zooms_about_the_pointer(browser, open_report):
    canvas = open_report("metres")("canvas")
    before = picture_of(browser, canvas)
    (box,) = (number for number in numbers_of(browser, canvas) if number["text"] == "0")
    offset = (round(box["x"] - canvas.size["width"] / 2), round(box["y"] - canvas.size["height"] / 2))
    origin = ScrollOrigin.from_element(canvas, *offset)
    zoom = webdriver.ActionChains(browser).key_down(Keys.CONTROL)
    for _ in range(4):
        zoom.scroll_from_origin(origin, 0, -100)
    zoom.key_up(Keys.CONTROL).perform()
    assert picture_of(browser, canvas) != before and row_lit_under(browser, canvas, box) == "0"
    webdriver.ActionChains(browser).scroll_from_origin(origin, 0, 100).perform()
    assert WebDriverWait(browser, DEADLINE).until(lambda _: browser.execute_script("return scrollY"))


def test_a_report_in_metres_gives_sizes_and_says_which_parts_have_none(folder, open_report):
    page = open_report("metres", "name=glass")
    assert "Size (metres)" in page("thead").text
    assert (
        page("tbody tr").text
        == "0 cuboid 0.90 0.200 \N{MULTIPLICATION SIGN} 0.100 \N{MULTIPLICATION SIGN} 0.0600 0 none"
    )
    assert page("article p").text.endswith("no metres: 4, 5")
    first = read_table(folder / "parts.metres.csv")[0]
    assert (first["units"], first["size_x"], first["approximate"]) == ("metres", "0.3", "false")


@pytest.fixture
def phone(browser, open_report):
    metrics = {"width": 320, "height": 700, "deviceScaleFactor": 2, "mobile": True}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    browser.execute_cdp_cmd("Emulation.setTouchEmulationEnabled", {"enabled": True})
    yield open_report
    browser.execute_cdp_cmd("Emulation.setTouchEmulationEnabled", {"enabled": False})
    browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def centred(browser, element):
    browser.execute_script("arguments[0].scrollIntoView({ block: 'center' })", element)
    settle(browser)
    return element


def touch(browser, element, *steps):
    """Put fingers down, move them and lift them. Each step has every finger's x and y within the element."""
    box = browser.execute_script("return arguments[0].getBoundingClientRect()", element)
    for number, fingers in enumerate(steps):
        points = [{"x": box["left"] + x, "y": box["top"] + y} for x, y in fingers]
        kind = "touchMove" if number else "touchStart"
        browser.execute_cdp_cmd("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    browser.execute_cdp_cmd("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    settle(browser)


def test_on_a_phone_a_tapped_solid_lights_its_row_even_in_a_long_table(browser, phone):
    page = phone("metres", "name=room")
    canvas = centred(browser, page("canvas"))
    canvas.send_keys("++")
    number = next(number for number in numbers_of(browser, canvas) if number["text"].startswith("~"))
    touch(browser, canvas, [(number["x"], number["y"])])
    assert page(".marked td").text == number["text"]


def test_on_a_phone_a_view_turns_and_zooms_but_lets_the_page_scroll(browser, phone):
    canvas = centred(browser, phone("metres")("canvas"))
    start = picture_of(browser, canvas)
    scrolled = browser.execute_script("return scrollY")
    touch(browser, canvas, *([(x, 100)] for x in range(100, 160, 10)))
    turned = picture_of(browser, canvas)
    touch(browser, canvas, *([(140 - apart, 100), (140 + apart, 100)] for apart in range(20, 80, 10)))
    assert len({start, turned, picture_of(browser, canvas)}) == 3
    assert browser.execute_script("return scrollY") == scrolled
    touch(browser, canvas, *([(100, y)] for y in range(200, 50, -25)))
    assert WebDriverWait(browser, DEADLINE).until(lambda _: browser.execute_script("return scrollY") > scrolled)


def test_on_a_phone_two_fingers_move_a_view(browser, phone):
    canvas = centred(browser, phone("metres")("canvas"))
    before = {number["text"]: number["x"] for number in numbers_of(browser, canvas)}
    touch(browser, canvas, *([(x, 80), (x, 160)] for x in range(100, 150, 10)))
    after = {number["text"]: number["x"] for number in numbers_of(browser, canvas)}
    assert after["1"] - before["1"] == pytest.approx(40, abs=5)


def test_on_a_phone_the_foot_of_the_page_leads_to_the_next(browser, phone):
    page = phone("large")
    touch(browser, centred(browser, page("footer .next")), [(10, 10)])
    assert WebDriverWait(browser, DEADLINE).until(lambda _: page("h2").text == "24.jpg")
    assert page("#page").text == "Page 2 of 84" and browser.execute_script("return scrollY") == 0


def test_on_a_phone_no_word_is_broken_and_nothing_is_too_wide(browser, phone):
    phone("metres")(".crowded .more").click()
    script = """
        const broken = [];
        for (const cell of document.querySelectorAll("h2, th, td, dt, dd")) {
            const pattern = cell.matches("td") ? /[a-z_]+/g : /[a-z]+/gi;  // a volume's name is one word
            for (const node of [...cell.childNodes].filter((child) => child instanceof Text)) {
                for (const word of node.data.matchAll(pattern)) {
                    const range = new Range();
                    range.setStart(node, word.index);
                    range.setEnd(node, word.index + word[0].length);
                    const lines = range.getClientRects();
                    if (lines.length > 1 || lines[0].right > 320) broken.push(word[0]);
                }
            }
        }
        return broken;
    """
    assert browser.execute_script(script) == []
    assert browser.execute_script("return document.documentElement.scrollWidth") == 320
