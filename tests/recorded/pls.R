# Writes pls.json. Run from this folder: Rscript pls.R
suppressMessages(library(pls))
set.seed(1)
generate <- function(n, p) {
  hidden <- matrix(rnorm(n * 3), n)
  X <- (hidden %*% matrix(rnorm(3 * p), 3) + rnorm(n * p) / 2 + 2) %*% diag(10^runif(p, -1, 1))
  list(X = round(X, 3), Y = round(hidden %*% matrix(rnorm(6), 3) + rnorm(n * 2), 3))
}
record <- function(n, p) {
  d <- generate(n, p)
  one <- function(Y, scale) {
    fit <- plsr(Y ~ d$X, ncomp = 4, scale = scale, method = "kernelpls", validation = "LOO")
    # Slopes in the data's own units, by response. The loadings' signs are arbitrary, so they are left out.
    slopes <- matrix(coef(fit), p) / (if (scale) fit$scale else 1)
    list(slopes = t(slopes), fitted = t(matrix(fitted(fit)[, , 4], n)), x_explained = unname(c(explvar(fit))) / 100,
         loo_error = unname(colMeans(fit$validation$PRESS)) / n)
  }
  c(d, list(one = one(d$Y[, 1], FALSE), scaled = one(d$Y[, 1], TRUE), two = one(d$Y, FALSE)))
}
jsonlite::write_json(list(tall = record(30, 6), wide = record(12, 20)), "pls.json", digits = NA)
