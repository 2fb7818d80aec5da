# Writes curves.json: R's bases, and its exact LOESS. Run it in this folder.
library(splines)
d <- read.csv("../data/catalogue.csv")
d <- d[complete.cases(d), ]
d$t <- pmax(round(d$x), 3)  # Ties, many of them at the boundary.
d$o <- d$y + 25 * (seq_len(nrow(d)) %% 23 == 0)  # Outliers.
new <- data.frame(x = c(-3, 0.4, 5, 9.7, 14), z = c(60, 90, 100, 110, 150), v = c(-1, 0, 0.3, 1, 2), t = c(1, 3, 4.5, 10, 12),
                  g = c("east", "west", "east", "west", "east"))

bases <- lapply(c(
  "poly(x, 5)", "poly(x, 3, raw = TRUE)", "poly(x, z, degree = 3)", "poly(x, v, degree = 2, raw = TRUE)", "g * poly(x, 2)",
  "bs(x)", "bs(x, df = 8)", "bs(x, df = 4, degree = 1)", "bs(x, knots = c(6, 2, 2), degree = 2)",
  "0 + bs(x, df = 7, intercept = TRUE)", "bs(x, df = 6, Boundary.knots = c(1, 8))", "bs(t, df = 6)", "g * bs(x, df = 4)",
  "ns(x)", "ns(x, 2)", "ns(x, df = 3)", "ns(log(z), df = 7)", "ns(x, knots = c(3, 4, 8))", "ns(t, df = 4)",
  "0 + ns(x, df = 5, intercept = TRUE)", "ns(x, df = 4, Boundary.knots = c(1, 8))", "ns(x, 3) * ns(v, 2)", "ns(scale(x), 3)"
), function(terms) suppressWarnings({
  m <- lm(as.formula(paste("y ~", terms)), d)
  list(terms = terms, estimate = unname(coef(m)), prediction = if (!grepl("scale", terms)) unname(predict(m, new)))
}))

smooth <- function(formula, span, degree, robust = FALSE, weighted = FALSE) {
  d$weights <- if (weighted) d$w else 1
  m <- loess(as.formula(formula), d, weights = weights, span = span, degree = degree, surface = "direct",
             statistics = "exact", family = if (robust) "symmetric" else "gaussian")
  list(formula = formula, options = list(span = span, degree = degree, robust = robust, weights = if (weighted) "w"),
       edf = m$trace.hat, sigma = if (!robust && !weighted) m$s, prediction = unname(predict(m, new)))
}
smooths <- list(
  smooth("y ~ x", 0.3, 0), smooth("y ~ x", 0.1, 1), smooth("y ~ x", 0.75, 2, weighted = TRUE), smooth("y ~ x", 2.5, 2),
  smooth("y ~ t", 0.7, 1), smooth("y ~ x + z", 0.4, 2), smooth("y ~ x + z + v", 1.5, 1), smooth("y ~ t + v", 0.5, 1, weighted = TRUE),
  smooth("o ~ x", 0.4, 2, TRUE), smooth("o ~ x", 0.2, 1, TRUE, TRUE), smooth("o ~ x + v", 0.6, 2, TRUE)
)
jsonlite::write_json(list(new = new, bases = bases, smooths = smooths), "curves.json",
                     dataframe = "columns", auto_unbox = TRUE, digits = NA, null = "null", na = "null")
