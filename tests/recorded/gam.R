# Writes gam.json: mgcv's REML fits on the same knots. Run it from this folder with Rscript.
library(mgcv)
set.seed(19)
n <- 300
d <- data.frame(x = round(runif(n), 3), z = round(runif(n), 3), v = round(rnorm(n), 2), w = round(runif(n, 0.5, 2), 2),
                g = factor(sample(c("a", "b"), n, TRUE)), site = factor(sample(sprintf("s%02d", 1:25), n, TRUE)),
                rater = factor(sample(sprintf("r%d", 1:8), n, TRUE)))
f <- with(d, sin(2 * pi * x) + 0.7 * rnorm(25)[site])
d$y <- with(d, round(f + (g == "b") * 3 * z^2 + v * (x^2 + 0.4 * rnorm(25)[site]) + 0.4 * rnorm(8)[rater] + rnorm(n, sd = 0.5), 3))
d$count <- rpois(n, d$w * exp(f / 2 + 1))
d$spread <- rnbinom(n, mu = exp(f + 1), size = 2)
d$event <- rbinom(n, 1, plogis(1.5 * f))
d$hits <- rbinom(n, 6, plogis(sin(2 * pi * d$x)))
d$amount <- round(rgamma(n, 4, 4 / exp(f)), 4)
knots <- seq(0, 1, 0.125)
few <- seq(0, 1, 0.25)

case <- function(name, ours, theirs, options = setNames(list(), character()), on = knots, ...) {
  m <- do.call(gam, list(theirs, data = d, method = "REML", knots = list(x = on, z = on), ...))
  tests <- summary(m)$s.table
  tests <- tests[!grepl("site|rater", rownames(tests)), , drop = FALSE]
  link <- predict(m, d[1:12, ], se.fit = TRUE, unconditional = FALSE)
  list(name = name, formula = gsub("K", sprintf("[%s]", toString(on)), ours), options = options, edf = sum(m$edf),
       link = I(as.vector(link$fit)), std_error = I(as.vector(link$se.fit)), deviance = deviance(m),
       smooth_edf = I(unname(tests[, "edf"])), df = I(unname(tests[, "Ref.df"])), p_value = I(unname(tests[, "p-value"])))
}
cases <- list(
  case("weights", "y ~ s(x, knots=K) + s(z, knots=K) + g", y ~ s(x, bs = "cr", k = 9) + s(z, bs = "cr", k = 9) + g,
       list(weights = "w"), weights = d$w),
  case("by a factor", "y ~ s(z, by=g, knots=K)", y ~ g + s(z, by = g, bs = "cr", k = 9)),
  case("by a number", "y ~ s(z, knots=K) + s(x, by=v, knots=K)", y ~ s(z, bs = "cr", k = 9) + s(x, by = v, bs = "cr", k = 9)),
  case("cyclic", "y ~ s(x, period=1, knots=K)", y ~ s(x, bs = "cc", k = 9)),
  case("surface", "y ~ te(x, z, knots=[K, K])", y ~ te(x, z, k = 5, np = FALSE), on = few),
  case("random", "y ~ s(x, knots=K) + v + (v || site) + (1 | rater)",
       y ~ s(x, bs = "cr", k = 9) + v + s(site, bs = "re") + s(site, v, bs = "re") + s(rater, bs = "re")),
  case("poisson", "count ~ s(x, knots=K) + offset(log(w)) + (1 | site)",
       count ~ s(x, bs = "cr", k = 9) + offset(log(w)) + s(site, bs = "re"), list(family = "poisson"), family = poisson),
  case("binomial", "event ~ s(x, knots=K) + s(z, knots=K) + (1 | site)",
       event ~ s(x, bs = "cr", k = 9) + s(z, bs = "cr", k = 9) + s(site, bs = "re"), list(family = "binomial"), family = binomial),
  case("trials", "cbind(hits, 6 - hits) ~ s(x, knots=K)", cbind(hits, 6 - hits) ~ s(x, bs = "cr", k = 9),
       list(family = "binomial"), family = binomial),
  case("gamma", "amount ~ s(x, knots=K)", amount ~ s(x, bs = "cr", k = 9), list(family = "gamma"), family = Gamma("log")),
  case("negative binomial", "spread ~ s(x, knots=K)", spread ~ s(x, bs = "cr", k = 9), list(family = "negative_binomial"), family = nb())
)
jsonlite::write_json(list(rows = as.list(d), cases = cases), "gam.json", auto_unbox = TRUE, digits = 10)
