"""Runs the manual's code in docs/figures, which redraws the images that it saves."""

import contextlib
import doctest
import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).resolve().parent

with contextlib.chdir(DOCS / "figures"):
    for page in [DOCS / "tutorial.md", *DOCS.glob("guides/*.md")]:
        names = {}
        for language, code in re.findall(
            r"(?ms)^```(pycon|python)\n(.*?)^```", page.read_text("utf-8")
        ):
            exec(code if language == "python" else doctest.script_from_examples(code), names)
        plt.close("all")
    for other in [each for each in Path().iterdir() if each.suffix != ".png"]:
        other.unlink()
