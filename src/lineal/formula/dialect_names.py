"""What R, NumPy, pandas, patsy, formulaic and fixest call the things that a formula can do."""

MODULES = ("np", "numpy", "math", "pd", "patsy", "scipy.special", "special")

CONSTANTS = {
    **dict.fromkeys(("pi", "np.pi", "numpy.pi", "math.pi"), "pi()"),
    **dict.fromkeys(("np.e", "numpy.e", "math.e"), "exp(1)"),
}
FLAGS = {"T": "True", "F": "False"}

_NAMES = {
    **dict.fromkeys(("as.factor", "as_factor", "as.character", "Categorical"), "factor"),
    **dict.fromkeys(("paste", "paste0"), "interaction"),
    **dict.fromkeys(("as.numeric", "as.double", "float", "float64"), "as.numeric"),
    **dict.fromkeys(("as.integer", "int"), "trunc"),
    **dict.fromkeys(("where", "if_else", "fifelse"), "ifelse"),
    **dict.fromkeys(("absolute", "fabs"), "abs"),
    **dict.fromkeys(("around", "rint"), "round"),
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    "fct_relevel": "relevel",
    "ln": "log",
    "maximum": "pmax",
    "minimum": "pmin",
    "qlogis": "logit",
    "plogis": "expit",
    "standardize": "scale",
    "std": "sd",
    "pow": "power",
    "radians": "deg2rad",
    "degrees": "rad2deg",
}

# Functions that become an expression, with each argument in the place of a pair of braces.
TEMPLATES = {
    "as.numeric": "I({})",
    "as.logical": "I({} != 0)",
    "power": "I({}^{})",
    "square": "I({}^2)",
    "reciprocal": "I(1/{})",
    "exp2": "I(2^{})",
    "add": "I({} + {})",
    "subtract": "I({} - {})",
    "multiply": "I({} * {})",
    "divide": "I({}/{})",
    "mod": "I({} %% {})",
    "clip": "pmin(pmax({}, {}), {})",
    "isin": "I({} %in% {})",
    "logical_and": "I({} & {})",
    "logical_or": "I({} | {})",
    "logical_not": "I(!{})",
    "deg2rad": "I({} * pi()/180)",
    "rad2deg": "I({} * 180/pi())",
}

# The same for the methods of a pandas column, which is the first argument.
METHODS = {
    "mean": "mean({})",
    "std": "sd({})",
    "min": "min({})",
    "max": "max({})",
    "abs": "abs({})",
    "isin": TEMPLATES["isin"],
    "clip": TEMPLATES["clip"],
}

KEYWORDS = {
    "bs": {"include_intercept": "intercept"},
    "round": {"decimals": "digits"},
    "scale": {"rescale": "scale"},
    "fourier": {"K": "order"},
}

# NumPy and patsy divide a variance by n, where R and pandas divide it by n - 1.
DEFAULTS = {"std": {"ddof": "0"}, "standardize": {"ddof": "0"}}

OTHER_CODINGS = (
    "Factors are coded against a baseline: write factor(g), or factor(g, ref='a'). "
    "anova(type=3), means() and contrasts() give the same answers under every coding."
)

ADVICE = {
    **dict.fromkeys(
        ("ordered", "as.ordered"), "Write factor(g, levels=['low', 'high']), which compares each level with the first."
    ),
    **dict.fromkeys(("cr", "rcs", "nsk"), "Write ns(x, df=4) for a natural cubic spline."),
    **dict.fromkeys(
        ("is.na", "isnan", "isna", "isnull"),
        "Rows with a missing value are left out. Make the indicator, and fill the gaps, beforehand.",
    ),
    **dict.fromkeys(
        ("sw", "sw0", "csw", "csw0"), "Fit each formula, and put the fits side by side with lineal.table()."
    ),
    **dict.fromkeys(("cc", "harmonic"), "Write fourier(x, 3, period=12) for a periodic curve."),
    **dict.fromkeys(("median", "quantile"), "Work it out beforehand, and write the number."),
    **dict.fromkeys(("l", "L", "f", "d", "shift"), "Write lag(x, 1), lead(x, 1) or diff(x, 1), with time= and panel=."),
    "pol": "Write poly(x, 2, raw=True) for powers.",
    "lspline": "Write bs(x, knots=[1, 2], degree=1) for a linear spline.",
    "astype": "Write factor(x) for labels, or I(x) for numbers.",
    "Error": "Write the groups as a random term, such as (1 | subject), and use mixed.",
    "cluster": "Name clusters with cluster=.",
    "weights": "Name the weights with weights=.",
}


def plain_name(function: str) -> str:
    """lineal's name for a function, without the Python module or the R package before it."""
    function = function.rpartition("::")[2]
    module, _, name = function.rpartition(".")
    if module in MODULES:
        function = name
    return _NAMES.get(function, function)
