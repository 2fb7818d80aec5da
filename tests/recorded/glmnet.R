# Writes glmnet.json. Run from this folder: Rscript glmnet.R
suppressMessages(library(glmnet))
d <- na.omit(read.csv("../data/catalogue.csv")[c("y", "x", "z", "v", "g", "w")])
X <- model.matrix(~ x + z + v + g, d)[, -1]
# glmnet divides ridge's part of the penalty by the SD of y, so the cases use a response whose SD is 1.
unit_response <- function(w) d$y / sqrt(weighted.mean((d$y - weighted.mean(d$y, w))^2, w))
lambda <- c(0.3, 0.1, 0.03, 0.003)
tight <- list(thresh = 1e-22, maxit = 1e7)
ones <- rep(1, nrow(d))
record <- function(w = ones, ...) {
  fit <- glmnet(X, unit_response(w), weights = w, lambda = lambda, control = tight, ...)
  t(unname(as.matrix(coef(fit))))
}
paths <- list(
  lasso = record(), weighted = record(d$w), elastic_net = record(alpha = 0.4), raw = record(standardize = FALSE),
  positive = record(lower.limits = 0),
  factors = record(penalty.factor = c(0, 2, rep(1, ncol(X) - 2)))  # They sum to ncol(X), so glmnet keeps them.
)
folds <- (seq_len(nrow(d)) - 1) %% 5 + 1
cv <- cv.glmnet(X, unit_response(ones), lambda = lambda, foldid = folds, control = tight)
jsonlite::write_json(
  list(lambda = lambda, paths = paths, largest = glmnet(X, unit_response(ones))$lambda[1],
       cv = list(error = cv$cvm, std_error = cv$cvsd, min = cv$lambda.min, one_se = cv$lambda.1se)),
  "glmnet.json", digits = NA, auto_unbox = TRUE
)
