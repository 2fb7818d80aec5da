# Records robust.json: robustbase's lmrob and MASS's rlm on tables that come with R and robustbase.
#   Rscript robust.R
library(robustbase)
data(starsCYG, coleman, telef, NOxEmissions)

case <- function(package, name, formula, weights = NULL) {
  d <- get(name)
  names(d) <- gsub(".", "_", names(d), fixed = TRUE)
  d[] <- lapply(d, function(column) if (is.factor(column)) factor(as.character(column)) else column)
  w <- if (is.null(weights)) rep(1, nrow(d)) else d[[weights]]
  f <- as.formula(formula, env = environment())
  set.seed(1)
  mm <- lmrob(f, d, weights = w, k.max = 5000, refine.tol = 1e-11, rel.tol = 1e-11, max.it = 500)
  huber <- MASS::rlm(f, d, weights = w, acc = 1e-13, maxit = 5000)
  table <- function(m, scale) {
    list(estimate = unname(coef(m)), std_error = unname(summary(m)$coefficients[, 2]), sigma = scale)
  }
  list(package = package, name = name, formula = formula, weights = weights,
       mm = table(mm, mm$scale), huber = table(huber, huber$s))
}

jsonlite::write_json(list(
  case("robustbase", "starsCYG", "log_light ~ log_Te"),
  case("robustbase", "coleman", "Y ~ salaryP + fatherWc + sstatus + teacherSc + motherLev"),
  case("robustbase", "telef", "Calls ~ Year"),
  case("robustbase", "NOxEmissions", "LNOx ~ LNOxEm + sqrtWS"),
  case("datasets", "warpbreaks", "breaks ~ wool + tension"),
  case("datasets", "trees", "Volume ~ Girth", weights = "Height")
), "robust.json", digits = 12, auto_unbox = TRUE, null = "null")
