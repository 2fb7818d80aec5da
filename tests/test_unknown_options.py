import pytest
from catalogue import table

import lineal


@pytest.mark.parametrize(
    ("model", "option", "message"),
    [
        ("ols", "clustr", "ols has no option 'clustr'. Did you mean 'cluster'"),
        ("lasso", "alpha", "In lineal, that is 'penalty'"),
        ("ols", "family", "'family' is an option of elastic_net, gam, glm, lasso and ridge"),
        ("ols", "n_components", "'components' is an option of pls"),
        # The nearest spellings, weights and cv, would run and answer another question.
        ("quantile", "sampling_weights", "'sampling_weights' is an option of glm, iv and ols"),
        ("ridge", "cov", "'cov' is an option of glm, "),
    ],
)
def test_an_unknown_option_is_met_with_where_it_belongs(model, option, message):
    with pytest.raises(lineal.LinealError, match=message):
        getattr(lineal, model)("y ~ x", table(), **{option: "w"})
