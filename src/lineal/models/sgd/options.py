"""The options of gradient descent."""

from dataclasses import dataclass
from typing import Literal

from lineal.errors import LinealError
from lineal.options import Common, option


@dataclass(frozen=True, kw_only=True)
class SGDOptions(Common):
    loss: Literal["squared", "quantile"] = option("squared", "what to minimise")
    tau: float = option(0.5, "the quantile, for the quantile loss", within="(0, 1)")
    penalty: float = option(0.0, "adds this times ‖β‖² to the summed loss, as in ridge", within="[0, inf)")
    learning_rate: float | None = option(
        None, "follow the textbook rule at this constant rate; by default, steps tune themselves", within="(0, inf)"
    )
    epochs: int | None = option(None, "how many epochs to run; by default, until convergence", within="[1, inf)")
    tolerance: float | None = option(
        None, "stop within this share of the least loss; by default, 1e-4 or less", within="[1e-16, 1)"
    )
    batch_size: int | Literal["full"] = option(1, "a number of rows for each step, or full", within="[1, inf)")
    average: bool = option(True, "take the mean of an epoch's steps rather than its last")
    shuffle: bool = option(True, "visit the rows in a new random order in each epoch")
    standardize: bool = option(True, "apply the penalty, and a given learning rate, to columns of unit variance")

    def check(self) -> None:
        if self.tau != 0.5 and self.loss != "quantile":
            raise LinealError("tau belongs to the quantile loss. Add loss='quantile'.")
