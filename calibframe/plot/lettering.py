"""Users' text in a figure: shown as typed, in a font that has its characters, and wrapped."""

import textwrap
from functools import cache
from typing import Any

import matplotlib as mpl
from matplotlib import font_manager
from matplotlib.font_manager import FontProperties

from calibframe.errors import listing, warn

#: The height of a line, as a share of the font size.
LINE = 1.25
_FINE = 100


@cache
def _characters(path: str) -> frozenset[int]:
    try:
        return frozenset(font_manager.get_font(path).get_charmap())
    except (OSError, RuntimeError):
        return frozenset()


@cache
def _font_with(character: str) -> tuple[str, str] | None:
    """The family and file of an installed font that has a character."""
    for font in sorted(font_manager.fontManager.ttflist, key=lambda each: each.name):
        # This font has a placeholder for every character.
        if not font.name.startswith("Last Resort") and ord(character) in _characters(font.fname):
            return font.name, font.fname
    return None


@cache
def _advance(path: str, character: str) -> float:
    """A character's width, as a share of the font size."""
    font = font_manager.get_font(path)
    font.set_size(_FINE, 72)
    return float(font.load_char(ord(character)).linearHoriAdvance) / 65536 / _FINE


class Lettering:
    """The text of one figure. Characters that no font has are written as their code points."""

    def __init__(self) -> None:
        self._font = str(font_manager.findfont(FontProperties()))
        self._unknown: set[str] = set()

    def _fallbacks(self, text: str) -> dict[str, tuple[str, str] | None]:
        usual = _characters(self._font)
        return {each: _font_with(each) for each in set(text) - {"\n"} if ord(each) not in usual}

    def legible(self, text: str) -> str:
        unknown = {each for each, font in self._fallbacks(text).items() if font is None}
        self._unknown |= unknown
        return text.translate({ord(each): f"<U+{ord(each):04X}>" for each in unknown})

    def style(self, text: str) -> dict[str, Any]:
        """The properties with which matplotlib shows legible text as it is."""
        others = sorted({font[0] for font in self._fallbacks(text).values() if font})
        family = {"fontfamily": [*mpl.rcParams["font.family"], *others]} if others else {}
        return {"parse_math": False, "usetex": False, **family}

    def width(self, text: str, size: float) -> float:
        """The width in inches of the longest line of legible text."""
        paths = {each: font[1] for each, font in self._fallbacks(text).items() if font}
        return (size / 72) * max(
            sum(_advance(paths.get(each, self._font), each) for each in line)
            for line in text.split("\n")
        )

    def wrapped(self, text: str, inches: float, size: float) -> str:
        """Legible text, in lines of about this width at most."""
        lines = []
        for line in self.legible(text).split("\n"):
            share = inches / max(self.width(line, size), 1e-9)
            length = len(line) + 1 if share >= 1 else max(int(0.95 * share * len(line)), 6)
            lines.append(textwrap.fill(line, length, break_on_hyphens=False))
        return "\n".join(lines)

    def warn_of_unknown(self) -> None:
        if self._unknown:
            warn(
                f"No font that matplotlib knows has {listing(sorted(self._unknown))}, so the "
                "figure shows their code points. Install one, such as Noto Sans CJK, and delete "
                "the font list in matplotlib.get_cachedir()."
            )
