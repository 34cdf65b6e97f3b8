"""The code in the README and the manual, and the examples, run as they are written."""

import doctest
import re
import runpy
from pathlib import Path

import pytest
import statsmodels.api as sm
from scipy.special import logit

from tests.helpers import assess, simulated

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```(pycon|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    each
    for each in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))
    if BLOCK.search(each.read_text("utf-8"))
]


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_page(page):
    names, runner = {}, doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE)
    for language, code in BLOCK.findall(page.read_text("utf-8")):
        if language == "python":
            exec(code, names)
        else:
            session = doctest.DocTestParser().get_doctest(code, names, page.name, str(page), 0)
            runner.run(session, clear_globs=False)
            names = session.globs
    assert not runner.failures


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_example(example, tmp_path):
    runpy.run_path(str(example), run_name="__main__")
    assert len(list(tmp_path.glob("*.png"))) == 1


def test_the_calls_beside_other_tools():
    data = simulated(300)
    y, p = data["y"], data["p"]
    names = {"cal": assess(data), "y": y, "p": p, "logit": logit, **vars(sm), **vars(sm.families)}
    text = (ROOT / "docs" / "other-tools.md").read_text("utf-8")
    designs = {"compare": {"pred": ["p", "q"]}, "pool": {"by": "g"}}
    calls = re.findall(r"`(cal\.(\w+)\(.*?\))`", text)
    assert len(calls) > 12
    for call, method in calls:
        assert eval(call, names | {"cal": assess(data, **designs.get(method, {}))}) is not None
    fit = eval(re.search(r"`(GLM\(.*?)`", text)[1], names).fit()
    assert fit.params.tolist() == pytest.approx(assess(data).coefficients()["estimate"][1:])
