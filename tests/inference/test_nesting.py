"""Marginal means of nested designs, against averages of the cells' means worked out by hand."""

import pytest
from catalogue import assert_close

import lineal

# The drugs' means are 11 and 16 by drip, and 21, 6 and 9 by pill.
DATA = {
    "route": ["drip"] * 4 + ["pill"] * 7,
    "drug": list("AABBCCDDEEE"),
    "number": [1, 1, 2, 2, 1, 1, 2, 2, 3, 3, 3],
    "y": [10, 12, 15, 17, 20, 22, 5, 7, 8, 9, 10],
}


@pytest.mark.parametrize("terms", ["route/drug", "route + drug", "route/factor(number)"])
def test_each_route_averages_its_own_drugs(terms):
    fit = lineal.ols(f"y ~ {terms}", DATA)
    assert_close(fit.means("route")["estimate"], [13.5, 12])
    variance = 10 / 6 * ((1 / 2 + 1 / 2) / 4 + (1 / 2 + 1 / 2 + 1 / 3) / 9)
    assert_close(fit.contrasts("route")["estimate", "std_error"].row(0), [1.5, variance**0.5])


def test_a_drug_has_its_own_route_and_no_other():
    fit = lineal.ols("y ~ route/drug", DATA)
    assert_close(fit.means("drug")["estimate"], [11, 16, 21, 6, 9])
    assert fit.means("drug", by="route")["estimate"].null_count() == 5


def test_three_levels():
    data = {"a": list("11112222"), "b": list("pppqrrss"), "c": list("uuvwxxyz"), "y": [1, 3, 6, 10, 1, 3, 4, 8]}
    assert_close(lineal.ols("y ~ a/b/c", data).means("a")["estimate"], [((2 + 6) / 2 + 10) / 2, (2 + 6) / 2])


def test_an_empty_cell_of_a_crossed_design_is_not_averaged_away():
    means = lineal.ols("y ~ route*factor(number)", DATA).means("route")["estimate"]
    assert means.to_list() == [None, pytest.approx(12)]
