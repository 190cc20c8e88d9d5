"""Fallback fonts for characters that a figure's font lacks, such as Chinese class names."""

import contextlib
import functools

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text


def add_fallbacks(figure: Figure) -> set[str]:
    """Give each text the installed fonts it needs, and return the characters that no font has."""
    texts = [text for text in figure.findobj(Text) if not text.get_text().isascii()]
    lacking = {text: _lacking(text) for text in texts}
    families, missing = _find_fonts(frozenset().union(*lacking.values()))
    for text in filter(lacking.get, texts):
        text.set_fontfamily(list(dict.fromkeys([*text.get_fontfamily(), *families])))
    return missing


def notices(*figures: Figure) -> list[str]:
    """Return a notice about the figures' characters that no font has, if there are any."""
    missing = set().union(*map(add_fallbacks, figures))
    notice = (
        f"No installed font has the characters {' '.join(sorted(missing)[:8])}, so the figures "
        "show boxes in their place. Install one that does, such as Noto Sans CJK for Chinese."
    )
    return [notice] if missing else []


def _lacking(text: Text) -> set[str]:
    font = font_manager.get_font(font_manager.findfont(text.get_fontproperties()))
    return {c for c in text.get_text() if c.isprintable() and not font.get_char_index(ord(c))}


@functools.cache
def _find_fonts(characters: frozenset[str]) -> tuple[list[str], set[str]]:
    """Return font families that have the characters, and the characters that none has."""
    candidates, families, missing = [], [], set(characters)
    # Matplotlib's own list of fonts is cached, so it lacks those that were installed later.
    for path in font_manager.findSystemFonts() if characters else ():
        with contextlib.suppress(OSError, RuntimeError):  # an unreadable font
            font = font_manager.get_font(path)
            present = {c for c in characters if font.get_char_index(ord(c))}
            if font.scalable and "LastResort" not in font.postscript_name:  # it has only boxes
                rank = -len(present), font.style_name != "Regular", path
                candidates.append((rank, font.family_name, present))
    for (*_, path), family, present in sorted(candidates):
        if present & missing:
            font_manager.fontManager.addfont(path)
            families.append(family)
            missing -= present
    return families, missing
