"""The plot of the loss as gradient descent goes on."""

from __future__ import annotations

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from lineal.fit.summary import number
from lineal.models.sgd.fit import SGDFit
from lineal.report import marks
from lineal.report.canvas import Panel
from lineal.report.view import Plot, View

_MOST_DOTS = 40


def plots_of(fit: SGDFit) -> list[Plot]:
    return [Plot("loss", "The descent", _loss)]


def _loss(view: View[SGDFit]) -> list[Panel]:
    history = view.fit.history()
    epochs = marks.numbers(history, "epoch")
    losses = marks.numbers(history, "loss")

    def draw(ax: Axes) -> None:
        marks.curve(ax, epochs, losses, marker="o" if len(epochs) <= _MOST_DOTS else "", markersize=3.5)
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        if losses.min() > 0:
            marks.logarithmic(ax, losses, "y")

    return [Panel(draw, "Epoch", "Loss", "", [f"Epoch 0 is the start. The final loss is {number(losses[-1])}."])]
