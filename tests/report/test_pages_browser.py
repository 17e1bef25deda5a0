"""The pages in headless Chromium."""

import re

import pytest

from thermocnn.utils.files import read_csv

from ..helpers import TINY, run_command, train_study
from .helpers import FAST_OVERRIDES, write_edge_case_dataset

PAGES = ["run/report.html", "check/report.html", "compared/comparison.html"]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("pages")
    data = write_edge_case_dataset(directory / "data")
    run_command("check", *data, "data.size=32", f"out={directory / 'check'}")
    runs = train_study(directory / "run", *data, *TINY), train_study(directory / "other", *data, *FAST_OVERRIDES)
    run_command("compare", *runs, "--out", directory / "compared")
    return directory


@pytest.fixture
def open_page(browser, directory):
    """Yield a function that opens a page. Any console message, such as a CSP violation, fails the test."""
    messages, pages = [], []

    def open_in_browser(name, **options):
        pages.append(page := browser.new_page(**options))
        page.on("console", lambda message: messages.append(message.text))
        page.on("pageerror", messages.append)
        page.on("dialog", messages.append)
        page.goto((directory / name).as_uri())
        return page

    yield open_in_browser
    for page in pages:
        page.close()
    assert not messages


def expand_details(page):
    page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")


@pytest.mark.parametrize("name", PAGES)
def test_page_fits_mobile_viewport_without_wrapping_numbers(open_page, name):
    page = open_page(name, viewport={"width": 390, "height": 800})
    expand_details(page)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    line_counts = page.evaluate(
        """[...document.querySelectorAll('td')].filter(cell => /^\\d\\.\\d{3}/.test(cell.textContent)).map(cell => {
            const range = document.createRange(); range.selectNodeContents(cell); return range.getClientRects().length
        })"""
    )
    assert set(line_counts) == {1}
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")


@pytest.mark.parametrize("name", PAGES)
def test_copied_table_keeps_headers_aligned_with_columns(open_page, name):
    page = open_page(name)
    expand_details(page)
    tables = page.evaluate(
        """[...document.querySelectorAll('table')].map(table => {
            getSelection().selectAllChildren(table);
            return [getSelection().toString(), [...table.rows[0].cells].map(cell => cell.textContent)]
        })"""
    )
    assert tables
    for copied, headings in tables:
        header, first, *_ = (line.split("\t") for line in copied.strip("\n").split("\n"))
        assert header == headings
        assert all(header)
        assert len(first) == len(header)


def test_patient_table_can_be_sorted_and_filtered(open_page, directory):
    page = open_page("run/report.html")

    def get_column(position):
        return page.locator(f".sortable tbody tr:visible > :nth-child({position})").all_text_contents()

    scores = sorted(get_column(4), key=float)
    assert len(set(scores)) > 2
    for expected in (scores, scores[::-1]):
        page.click(".sortable th:nth-child(4)")
        assert get_column(4) == expected
    page.click(".sortable th:has-text('age') >> nth=-1")
    ages = get_column(7)
    assert ages == [*map(str, range(40, 50)), ""]
    page.fill("input", "@P3")
    assert get_column(1) == ["@p3"]
    page.emulate_media(media="print")
    assert len(get_column(1)) == len(ages) == len(read_csv(directory / "run/tables/patients.csv"))


@pytest.mark.parametrize("width", [390, 1280])
def test_row_names_keep_whole_words_and_stay_visible(open_page, width):
    page = open_page("run/report.html", viewport={"width": width, "height": 800})
    line_counts, offsets = page.evaluate(
        """() => {
            const cells = [...document.querySelectorAll('tbody th')].filter(cell => cell.checkVisibility());
            for (const table of document.querySelectorAll('.table')) table.scrollLeft = 1000;
            const lineCounts = cells.flatMap(cell => [...cell.textContent.matchAll(/\\b[a-z]{4,16}\\b/gi)].map(word => {
                const range = document.createRange(), text = (cell.querySelector('a') ?? cell).firstChild;
                range.setStart(text, word.index); range.setEnd(text, word.index + word[0].length);
                return range.getClientRects().length
            }));
            return [lineCounts, cells.map(cell => cell.getBoundingClientRect().left)]
        }"""
    )
    assert set(line_counts) == {1}
    assert min(offsets) >= 0


def test_overview_is_visible_without_scrolling_or_javascript(open_page):
    page = open_page("run/report.html", viewport={"width": 1280, "height": 800}, java_script_enabled=False)
    headings = page.locator(".overview h2")
    assert headings.all_text_contents() == ["How good is the model?", "Can that be trusted?", "What next?"]
    assert all(heading.bounding_box()["y"] < 400 for heading in headings.all())
    assert re.search(r"Data: folder.*Run: run · \d{4}-\d\d-\d\d", page.inner_text("header"), re.S)
    assert page.locator(".sortable tbody tr").count() == 11
    assert page.locator(".with-attribution svg").first.bounding_box()["width"] >= 200


def test_print_style_expands_details_and_avoids_breaks_inside_figures(open_page):
    page = open_page("run/report.html", viewport={"width": 688, "height": 1000}, java_script_enabled=False)  # A4
    hidden = page.locator("details td").last
    assert not hidden.evaluate("cell => cell.checkVisibility()")
    page.emulate_media(media="print")
    assert hidden.evaluate("cell => cell.checkVisibility()")
    assert page.evaluate("document.documentElement.scrollWidth") <= 688
    breaks = page.evaluate("[...document.querySelectorAll('figure')].map(node => getComputedStyle(node).breakInside)")
    assert set(breaks) == {"avoid"}


def test_dark_mode_has_light_text_on_dark_background(open_page):
    page = open_page("run/report.html", color_scheme="dark")
    colors = page.evaluate("[getComputedStyle(document.body).backgroundColor, getComputedStyle(document.body).color]")
    background, foreground = (int(re.findall(r"\d+", color)[1]) for color in colors)
    assert background < 50 < 200 < foreground
