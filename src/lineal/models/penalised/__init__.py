"""Ridge, lasso and elastic net."""

from lineal.models.penalised import generalised_fit as generalised_fit  # Loading a model needs its class to exist.
