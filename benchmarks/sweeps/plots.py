"""Plots, drawn to the last pixel."""

import io

import matplotlib.pyplot as plt
import statsmodels.api as sm
from sweeps.jobs import (
    Job,
    after,
    own,
    statsmodels_then,
)


def jobs():
    def drawn(figure):
        figure.savefig(io.BytesIO(), format="png")
        plt.close(figure)

    def scatter(model, frame):
        figure, ax = plt.subplots()
        ax.plot(model.fittedvalues, model.resid, ".")
        drawn(figure)

    for kind, theirs in (("residuals", scatter), ("qq", lambda model, frame: drawn(sm.qqplot(model.resid, line="s")))):
        ours = after("pandas", own("ols"), lambda model, frame, kind=kind: drawn(model.plot(kind)))
        yield Job(f"plot-{kind}/pandas", ("narrow", "flights"), ours, [statsmodels_then(theirs, 1e7)])
