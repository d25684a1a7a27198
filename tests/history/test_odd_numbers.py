"""Well-formed records with absurd figures, which changing bytes at random seldom produces."""

import re

import pytest

from tests.support.parsers import survives
from tests.support.stored_parsers import PARSERS

NUMBER = re.compile(rb"(?<=[:,\[])-?[\d.]+(e-?\d+)?")


@pytest.mark.parametrize("odd", [b"0", b"-1", b"1e-320", b"9" * 18, b"1e29", b"null"])
@pytest.mark.parametrize("name", ["events", "stored records"])
def test_an_absurd_figure_breaks_nothing(name, odd):
    for seed in PARSERS[name][1]:
        for number in NUMBER.finditer(seed):
            assert survives(name, seed[: number.start()] + odd + seed[number.end() :])
