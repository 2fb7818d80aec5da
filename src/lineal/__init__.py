"""Linear regression, all of it: one formula, one kind of result."""

from lineal.api import (
    bayes,
    elastic_net,
    expanding,
    gam,
    glm,
    gls,
    iv,
    lasso,
    local,
    loess,
    mixed,
    ols,
    pls,
    quantile,
    ridge,
    robust,
    rolling,
    sgd,
)
from lineal.errors import LinealError, LinealWarning
from lineal.fit.base import Fit, load
from lineal.fit.storage.file import _unpickle as _unpickle
from lineal.report.table import table
from lineal.selection.compare import compare
from lineal.selection.nested import anova
from lineal.sources.files import scan
from lineal.sources.matrices import matrix
from lineal.version import __version__ as __version__

__all__ = [
    "Fit",
    "LinealError",
    "LinealWarning",
    "anova",
    "bayes",
    "compare",
    "elastic_net",
    "expanding",
    "gam",
    "glm",
    "gls",
    "iv",
    "lasso",
    "load",
    "local",
    "loess",
    "matrix",
    "mixed",
    "ols",
    "pls",
    "quantile",
    "ridge",
    "robust",
    "rolling",
    "scan",
    "sgd",
    "table",
]
