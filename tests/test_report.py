"""The HTML report in headless Chromium, and the tables."""

import csv
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from selenium import webdriver
from selenium.webdriver.common.keys import Keys
from staging import PAPER, posed, scene_of, turn, vector

from volparts.parts import Ground
from volparts.report import Report
from volparts.report.preview import preview
from volparts.vocabulary import parse_vocabulary

NASTY = "=</script><img src=x onerror=document.title=1> & #?%.jpg".replace("/", "\\")
VOLUME = "</script><b>rod"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, report = tmp_path_factory.mktemp("report"), Report()
    rod = parse_vocabulary({VOLUME: PAPER["cylinder"].definition})[VOLUME]
    report.add(0, NASTY, NASTY, preview(scene_of((rod, posed("cylinder")[1]))))
    Image.new("RGB", (40, 30)).save(folder / NASTY)
    previews = [preview(scene_of(posed(name))) for name in PAPER]
    previews[0]["parts"][0]["probability"] = 0.6
    for number in range(1, 1001):
        report.add(number, f"{number}.jpg", None, previews[number % 5])
    previews[1]["parts"][0]["probability"] = 0.696
    report.write(folder, "", [("<i>.jpg", "not an <b>image")])
    report = Report()
    # A rod through a slab: no order of their triangles draws both right.
    slab, rod = posed("cuboid", torch.eye(3), (0, 0, 3)), posed("cylinder", turn(0, 1.2, 0), (0, 0, 3))
    objects = (slab[0], slab[1]._replace(size=vector(2, 2, 0.1))), (rod[0], rod[1]._replace(size=vector(0.3, 0.3, 1.6)))
    scene = replace(scene_of(*objects), ground=Ground(np.array([0, -1.0, 0]), 1))
    for number in range(30):
        report.add(number, f"Café {number}.jpg", NASTY, preview(scene))
    report.write(folder, ".scenes", [("Crème.jpg", "damaged")])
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
        yield driver


@pytest.fixture
def page(browser, folder):
    browser.set_window_size(1200, 800)
    browser.get("about:blank")
    browser.get((folder / "report.html").as_uri())
    yield lambda selector: browser.find_element("css selector", selector)
    assert not browser.get_log("browser")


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
        return browser.execute_script("return arguments[0].toDataURL()", page("canvas"))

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
    script = "return [...document.querySelector('canvas').getContext('2d').getImageData(...arguments, 1, 1).data]"
    return browser.execute_script(script, x, y)


def test_a_view_draws_what_is_nearest_and_lights_up_with_its_row(browser, scenes):
    def marked_at(across):
        webdriver.ActionChains(browser).move_to_element_with_offset(scenes("canvas"), across, 0).perform()
        return scenes(".marked td").text

    assert (marked_at(-35), marked_at(35)) == ("1", "0")  # the rod's near end, and where its far end is hidden
    before = pixel(browser, 280, 330)
    webdriver.ActionChains(browser).move_to_element(scenes("article tr:nth-child(3)")).perform()
    assert scenes(".marked td").text == "1" and pixel(browser, 280, 330) != before
    assert any(pixel(browser, 10, y)[3] for y in range(300, 480, 3))  # the ground's grid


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
    before = browser.execute_script("return arguments[0].toDataURL()", canvas)
    for key, same in ((Keys.LEFT, False), (Keys.HOME, True)):
        press(key)
        assert (browser.execute_script("return arguments[0].toDataURL()", canvas) == before) == same
    press(Keys.TAB * 25)
    for _ in range(25):
        webdriver.ActionChains(browser).key_down(Keys.SHIFT).send_keys(Keys.TAB).key_up(Keys.SHIFT).perform()
        top = browser.execute_script("return document.activeElement.getBoundingClientRect().top")
        assert top >= scenes("header").size["height"] - 1


def test_the_table_holds_no_formula(folder):
    with (folder / "parts.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert (len(rows), rows[0]["file"], rows[0]["volume"]) == (1001, f"'{NASTY}", VOLUME)
