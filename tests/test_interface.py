"""What a user can read off the public interface without running it."""

import inspect

import pytest

import calibframe
from calibframe.data.roles import RoleArguments

PUBLIC = {
    f"{owner.__name__}.{name}": method
    for owner in (calibframe.Calibration, calibframe.Recalibration)
    for name, method in inspect.getmembers(owner, inspect.isroutine)
    if not name.startswith("_")
} | {
    each.__name__: each for each in (calibframe.assess, calibframe.pool, calibframe.nested_predict)
}


@pytest.mark.parametrize("method", PUBLIC.values(), ids=PUBLIC)
def test_docstrings_describe_every_parameter(method):
    text = inspect.getdoc(method)
    assert "Returns\n-------" in text
    assert "Examples\n--------" in text
    lines = text.partition("Parameters\n")[2].partition("Returns\n")[0].splitlines()
    described = {name for line in lines if line[:1].isalpha() for name in line.split(", ")}
    assert described == set(inspect.signature(method).parameters) - {"self"}


def test_assess_shows_every_role():
    shown = list(inspect.signature(calibframe.assess).parameters)
    assert shown == ["data", "positional", *RoleArguments.__annotations__]


@pytest.mark.parametrize("name", ["summary", "simulate", "compare", "pool"])
def test_methods_of_terms_take_the_same_options(name):
    wanted = set(inspect.signature(calibframe.Calibration.metrics).parameters) - {"n_boot"}
    assert wanted <= set(inspect.signature(getattr(calibframe.Calibration, name)).parameters)
