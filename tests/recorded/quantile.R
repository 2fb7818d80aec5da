# Writes quantile.json. Run from this folder: Rscript quantile.R
suppressMessages(library(quantreg))
d <- na.omit(read.csv("../data/catalogue.csv")[c("y", "x", "z", "g", "w")])
taus <- c(0.213, 0.537, 0.853)
record <- function(weights) {
  d$weights <- weights
  fits <- lapply(taus, function(tau) rq(y ~ x + z + g, tau, d, weights = weights))
  nulls <- lapply(taus, function(tau) suppressWarnings(rq(y ~ 1, tau, d, weights = weights)))
  loss <- function(m) sum(weights * resid(m) * (m$tau - (resid(m) < 0)))
  errors <- function(se) unlist(lapply(fits, function(m) unname(coef(summary(m, se = se))[, 2])))
  test <- function(se, joint) do.call(anova, c(fits, se = se, joint = joint))$table
  list(
    estimate = unname(unlist(lapply(fits, coef))), loss = sapply(fits, loss),
    pseudo_r2 = 1 - sapply(fits, loss) / sapply(nulls, loss), nid = errors("nid"), kernel = errors("ker"),
    equal = list(nid = rbind(test("nid", TRUE), test("nid", FALSE)[1:2, ]),
                 kernel = rbind(test("ker", TRUE), test("ker", FALSE)[1:2, ]))
  )
}
jsonlite::write_json(list(plain = record(rep(1, nrow(d))), weighted = record(d$w)), "quantile.json",
                     digits = NA, dataframe = "columns", rownames = FALSE)
