# Writes errors.json: robust standard errors from sandwich, and absorbed fits from fixest.
# Run it in this folder.
library(sandwich)
library(fixest)
setFixest_notes(FALSE)
d <- read.csv("../data/catalogue.csv")
d <- d[complete.cases(d), ]
d$row <- seq_len(nrow(d))
d$person <- (d$row * d$row) %% 211 %/% 2 + ifelse(d$row %% 19 == 0, d$row * 1000, 0)  # Some are singletons.
d$area <- d$site %/% 2

f <- y ~ x + log(z) + g * v
plain <- lm(f, d)
weighted <- lm(f, d, weights = w)
se <- function(V) unname(sqrt(diag(V)))
out <- list()
for (type in c("HC0", "HC1", "HC2", "HC3")) out[[type]] <- se(vcovHC(weighted, type))
out$CR1 <- se(vcovCL(weighted, ~unit, type = "HC1"))
out$HAC <- se(NeweyWest(weighted, lag = 3, prewhite = FALSE))
out$HAC_ordered <- se(NeweyWest(plain, lag = 5, order.by = -d$row, prewhite = FALSE))
out$DK <- se(vcovPL(plain, cluster = ~unit, order.by = ~site, lag = 2, adjust = FALSE))
out$two_way <- se(vcov(feols(y ~ x + v, d, weights = ~w), ~ unit + site, vcov_fix = FALSE))

absorbed <- function(f, ...) {
  m <- feols(f, d, fixef.tol = 1e-11, ...)
  list(
    estimate = unname(coef(m)), std_error = as.vector(fixest::se(m)), p_value = as.vector(pvalue(m)), n = nobs(m),
    r2 = r2(m, "r2"), adj_r2 = r2(m, "ar2"), within_r2 = r2(m, "wr2")
  )
}
out$one <- absorbed(y ~ x + v | unit, vcov = "iid")
out$singletons <- absorbed(y ~ x + v | person + site, vcov = "iid")
out$hetero <- absorbed(y ~ x + g | person + site, vcov = "hetero", weights = ~w)
out$nested <- absorbed(y ~ x + v | person + site, cluster = ~person)
out$nested_within <- absorbed(y ~ x + v | site, cluster = ~area)
out$crossing <- absorbed(y ~ x + v | unit + g, cluster = ~site, weights = ~w)
out$three <- absorbed(y ~ x + v | unit + site + g, cluster = ~ unit + site)
out$cells <- absorbed(y ~ x + v | site^g + unit, cluster = ~unit)
jsonlite::write_json(out, "errors.json", digits = NA, auto_unbox = TRUE, pretty = TRUE)
