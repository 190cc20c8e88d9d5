import warnings

import pytest
from matplotlib import font_manager
from matplotlib.text import Text
from stored import store

import depthjax
from depthjax.report.figures import fonts


def report_on(name, folder):
    store(
        folder, {"seeds": 3, "cases": [{"name": "CE"}, {"name": name, "model.depth": 9}]}, size=30
    )
    report = depthjax.load_report(folder)
    return report, report.figures["differences"]


@pytest.fixture
def installed(monkeypatch):
    """Pretend that only the given families are installed, from among Matplotlib's own fonts."""

    def install(*families):
        paths = [str(font_manager.findfont(family)) for family in families]
        monkeypatch.setattr(font_manager, "findSystemFonts", lambda: paths)
        fonts._find_fonts.cache_clear()

    yield install
    fonts._find_fonts.cache_clear()


def test_a_name_gets_an_installed_font_that_has_its_characters(installed, tmp_path):
    installed("DejaVu Sans", "STIXGeneral")
    report, figure = report_on("の", tmp_path)  # of those two, only STIX has this kana
    assert not [notice for notice in report.notices if "font" in notice]
    labels = [text for text in figure.findobj(Text) if text.get_text() == "の"]
    assert labels and all("STIXGeneral" in text.get_fontfamily() for text in labels)
    with warnings.catch_warnings(action="error"):  # Matplotlib warns of each box that it draws
        figure.draw_without_rendering()


def test_characters_that_no_font_has_are_named_once(installed, tmp_path):
    installed("DejaVu Sans")
    report, figure = report_on("猫狗", tmp_path)
    (notice,) = (notice for notice in report.notices if "font" in notice)
    assert "狗 猫" in notice and "Install" in notice
    assert figure._repr_png_()
