"""The plot of each coefficient's posterior and prior."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes

from lineal.fit.summary import number
from lineal.models.bayes.fit import BayesFit
from lineal.numerics.arrays import Array
from lineal.numerics.distributions import t_multiplier
from lineal.report import marks
from lineal.report.canvas import GREY, Panel
from lineal.report.estimates import first_terms
from lineal.report.view import Plot, View


def plots_of(fit: BayesFit) -> list[Plot]:
    return [Plot("posterior", "The posterior", _posterior, ("terms", "level"), replaces="coefficients")]


def _posterior(view: View[BayesFit]) -> list[Panel]:
    fit = view.fit
    terms, terms_note = first_terms(view, intercept=False)
    posterior = fit.coefficients[0]
    priors = {term: (mean, sd) for term, mean, sd in fit.priors().iter_rows()}

    # Every marginal posterior is the same t, moved and scaled. The grid holds the ends of its credible interval.
    df = float(posterior.df)
    limit = float(t_multiplier(view.settings.level, df))
    reach = max(min(float(t_multiplier(0.9995, df)), 8), 1.2 * limit)
    t = np.sort(np.append(np.linspace(-reach, reach, 201), [-limit, limit]))

    def panel(term: str) -> Panel:
        column = fit.terms.index(term)
        mean = posterior.estimate[column]
        scale = posterior.std_error[column]
        prior_mean, prior_sd = priors.get(term, (None, None))

        def draw(ax: Axes) -> None:
            ax.set_yticks([])
            if not scale > 0:
                text = "not estimable" if np.isnan(mean) else f"exactly {number(mean)}"
                ax.text(0.5, 0.5, text, transform=ax.transAxes, ha="center", color=GREY)
                return
            x = mean + scale * t
            density = _t_density(t, df) / scale
            ax.fill_between(x, density, where=list(np.abs(t) <= limit), color=marks.BLUE, alpha=0.2, linewidth=0)
            marks.curve(ax, x, density)
            if prior_sd and np.isfinite(prior_sd):
                ax.plot(x, _t_density((x - prior_mean) / prior_sd, np.inf) / prior_sd, "--", color=marks.RED, lw=1.2)
            if x[0] < 0 < x[-1]:
                marks.rule(ax, x=0)
            ax.set_ylim(bottom=0)

        note = f"Posterior densities, shaded over the {view.settings.percent} credible interval; priors are dashed."
        return Panel(draw, "Coefficient", "", term, [note, terms_note])

    return [panel(term) for term in terms]


def _t_density(t: Array, df: float) -> Array:
    """The density of Student's t, which is the normal's where `df` is infinite."""
    from scipy.special import betaln

    if np.isinf(df):
        return np.exp(-(t**2) / 2) / np.sqrt(2 * np.pi)
    return np.exp(-(df + 1) / 2 * np.log1p(t**2 / df) - betaln(0.5, df / 2)) / np.sqrt(df)
