# Writes cr2.json: CR2 standard errors, with their degrees of freedom and intervals, from estimatr.
# Run it in this folder.
library(estimatr)
d <- read.csv("../data/catalogue.csv")
d <- d[complete.cases(d), ]
d$root <- sqrt(d$w)

columns <- function(m) {
  lapply(
    list(std_error = m$std.error, df = m$df, p_value = m$p.value, conf_low = m$conf.low, conf_high = m$conf.high),
    unname
  )
}
cr2 <- function(f, ...) columns(lm_robust(f, d, se_type = "CR2", ...))
out <- list(
  many = cr2(y ~ x + log(z) + g * v, clusters = unit),
  few = cr2(y ~ x + log(z) + g * v, clusters = site),
  nested = cr2(y ~ x + v, clusters = unit, fixed_effects = ~unit),
  crossing = cr2(y ~ x + v, clusters = unit, fixed_effects = ~site),
  # estimatr takes weights to be of sampling. Precision weights are the same as rows multiplied by their roots.
  weighted = cr2(I(root * y) ~ 0 + root + I(root * x) + I(root * v), clusters = site),
  # The coefficient of x here is the sum of those of x and v in y ~ x + v.
  sum = cr2(y ~ x + I(v - x), clusters = site)
)
jsonlite::write_json(out, "cr2.json", digits = NA, auto_unbox = TRUE, pretty = TRUE)
