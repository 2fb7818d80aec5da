"""Windows of whole months."""

import numpy as np
import pandas as pd
import pytest

import lineal


def sizes(dates, window):
    y, x = np.random.default_rng(0).standard_normal((2, len(dates)))
    return lineal.rolling("y ~ x", {"y": y, "x": x, "date": dates}, window=window, order="date").glance()["n"].to_list()


@pytest.mark.parametrize("frequency", ["ME", "BME", "MS", "BMS"])
@pytest.mark.parametrize(("window", "months"), [("6mo", 6), ("1y1q", 15)])
def test_monthly_rows_are_counted_by_the_calendar(frequency, window, months):
    assert set(sizes(pd.date_range("2019-01-01", periods=80, freq=frequency), window)[months:]) == {months}


def test_daily_rows_go_back_to_the_same_day():
    assert sizes(pd.date_range("2023-01-01", "2023-02-28"), "1mo")[-1] == 31
