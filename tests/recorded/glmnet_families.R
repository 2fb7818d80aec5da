# Writes glmnet_families.json. Run from this folder: Rscript glmnet_families.R
suppressMessages(library(glmnet))
d <- na.omit(read.csv("../data/catalogue.csv")[c("y", "x", "z", "v", "g", "w", "k", "site")])
X <- model.matrix(~ x + z + v + g, d)[, -1]
lambda <- c(0.1, 0.03, 0.01, 0.001)
tight <- list(thresh = 1e-22, maxit = 1e7, epsnr = 1e-16, mxitnr = 500)
record <- function(y, family, ...) t(unname(as.matrix(coef(glmnet(X, y, family, lambda = lambda, control = tight, ...)))))
event <- as.numeric(d$y > 4)
paths <- list(
  lasso = record(event, "binomial"),
  weighted = record(event, "binomial", weights = d$w),
  elastic_net = record(event, "binomial", alpha = 0.4),
  ridge = record(event, "binomial", alpha = 0),
  raw = record(event, "binomial", standardize = FALSE),
  positive = record(event, "binomial", lower.limits = 0),
  trials = record(cbind(d$site, d$k), "binomial"),
  probit = record(event, binomial("probit")),
  poisson = record(d$k, "poisson", offset = d$v / 4),
  gamma = record(d$w, Gamma("log"))
)
folds <- (seq_len(nrow(d)) - 1) %% 5 + 1
cv <- cv.glmnet(X, d$k, family = "poisson", lambda = lambda, foldid = folds, control = tight)
jsonlite::write_json(
  list(lambda = lambda, paths = paths, largest = glmnet(X, event, "binomial")$lambda[1],
       cv = list(error = cv$cvm, std_error = cv$cvsd, min = cv$lambda.min, one_se = cv$lambda.1se)),
  "glmnet_families.json", digits = NA, auto_unbox = TRUE
)
