from lineal.api import entry
from lineal.models.bayes import Options
from lineal.models.penalised.options import ElasticNetOptions, LassoOptions, RidgeOptions
from lineal.results.bayes import BayesFit
from lineal.results.penalised import ElasticNetFit, LassoFit, RidgeFit

__all__ = ["bayes", "elastic_net", "lasso", "ridge"]

ridge = entry(RidgeFit, RidgeOptions, "Ridge regression: the least RSS + penalty·‖β‖².")
lasso = entry(LassoFit, LassoOptions, "The lasso: the least RSS/2n + penalty·‖β‖₁.")
elastic_net = entry(
    ElasticNetFit,
    ElasticNetOptions,
    "The elastic net: the least RSS/2n + penalty·(l1_ratio·‖β‖₁ + (1 - l1_ratio)·‖β‖²/2).",
)
bayes = entry(BayesFit, Options, "Bayesian regression, with normal priors and normal noise.")
