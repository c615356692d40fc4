"""The HTML report in headless Chromium, and the tables."""

import csv
import os
import shutil

import pytest
from PIL import Image
from selenium import webdriver
from selenium.webdriver.common.keys import Keys
from staging import PAPER, posed, scene_of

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
    report.write(folder, "", [("<i>.jpg", "not an <b>image")])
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
    assert page("#count").text == "1001 of 1001 photos, 1001 parts; page 1 of 42"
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


def test_the_table_holds_no_formula(folder):
    with (folder / "parts.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert (len(rows), rows[0]["file"], rows[0]["volume"]) == (1001, f"'{NASTY}", VOLUME)
