# Writes mixed.json: the answers of lme4, lmerTest and pbkrtest. Run it from this folder.
suppressMessages(library(lmerTest))
tight <- lmerControl(optimizer = "bobyqa", optCtrl = list(rhoend = 1e-11))

# Every seventh row is left out, so that no design is balanced. Factors have their levels in alphabetical order.
prepared <- function(package, name) {
  d <- as.data.frame(get(data(list = name, package = package)))
  d[] <- lapply(d, function(x) if (is.factor(x)) factor(as.character(x)) else x)
  d$w <- 1 + (seq_len(nrow(d)) %% 3) / 2
  d[seq_len(nrow(d)) %% 7 != 0, ]
}

# confint() interpolates the profiles, which is off by some percent near zero. So solve for where they cross the limit.
profile_bounds <- function(fit) {
  fit <- refitML(as(fit, "lmerMod"))
  A <- cbind(getME(fit, "X"), getME(fit, "y")); Z <- lapply(getME(fit, "Ztlist"), as.matrix)
  sizes <- sapply(Z, nrow); ZZ <- tcrossprod(do.call(rbind, Z)); ZA <- do.call(rbind, Z) %*% A
  sloped <- length(getME(fit, "theta")) == 3
  deviance <- function(p) {  # Two SDs, with their correlation between them if there is one, and sigma.
    sigma <- p[3 + sloped]
    root <- if (sloped) matrix(c(p[1], p[2] * p[3], 0, sqrt(max(1 - p[2]^2, 0)) * p[3]), 2) %x% diag(sizes[1]) else diag(rep(p[1:2], sizes))
    R <- chol(crossprod(root, ZZ %*% root) / sigma^2 + diag(sum(sizes)))
    S <- crossprod(A) - crossprod(backsolve(R, crossprod(root, ZA) / sigma, transpose = TRUE))
    2 * sum(log(diag(R))) + chol(S)[ncol(A), ncol(A)]^2 / sigma^2 + nrow(A) * log(2 * pi * sigma^2)
  }
  best <- as.data.frame(VarCorr(fit), order = "lower.tri")$sdcor
  is_sd <- c(TRUE, if (sloped) FALSE, TRUE, TRUE)
  rise <- function(value, j) {
    lower <- c(ifelse(head(is_sd, -1), 0, -1), tail(best, 1) / 2)[-j]; upper <- ifelse(is_sd, 20 * best, 1)[-j]
    control <- list(parscale = abs(best[-j]), factr = 100, ndeps = rep(1e-5, length(best) - 1))
    others <- optim(best[-j], function(rest) deviance(append(rest, value, j - 1)), method = "L-BFGS-B", lower = lower, upper = upper, control = control)
    others$value + 2 * as.numeric(logLik(fit)) - qchisq(0.95, 1)
  }
  bound <- function(end, j) if (rise(end, j) < 0) end else uniroot(rise, sort(c(end, best[j])), j = j, tol = 1e-7)$root
  ends <- cbind(c(ifelse(head(is_sd, -1), 0, -1), tail(best, 1) / 2), ifelse(is_sd, 5 * best, 1))
  apply(matrix(mapply(bound, ends, row(ends)), ncol = 2), 2, sort)
}

record <- function(package, name, formula, reml = TRUE, weighted = FALSE, profiled = FALSE) {
  d <- prepared(package, name)
  if (!weighted) d$w <- 1
  fit <- do.call(lmer, list(as.formula(formula), d, REML = reml, weights = d$w, control = tight))
  tests <- function(ddf) list(
    tidy = unname(t(coef(summary(fit, ddf = ddf))[, 1:3, drop = FALSE])),
    anova = lapply(1:3, function(type) unname(t(as.matrix(anova(fit, type = type, ddf = ddf))[, 3:5, drop = FALSE])))
  )
  effects <- as.data.frame(ranef(fit))
  some <- seq(1, nrow(d), by = 11)
  list(
    data = c(package, name), formula = formula, reml = reml, weighted = weighted,
    glance = c(logLik(fit), AIC(fit), BIC(fit), sigma(fit)),
    covariances = sort(as.data.frame(VarCorr(fit))$vcov),
    effects = sort(effects$condval), sds = sort(effects$condsd),
    augment = unname(rbind(fitted(fit), hatvalues(fit), cooks.distance(fit))[, some]),
    satterthwaite = tests("Satterthwaite"),
    `kenward-roger` = if (reml && !weighted) tests("Kenward-Roger"),
    profile = if (profiled) profile_bounds(fit)
  )
}

fits <- list(
  sleep = record("lme4", "sleepstudy", "Reaction ~ Days + (Days | Subject)", profiled = TRUE),
  weighted = record("lme4", "sleepstudy", "Reaction ~ Days + (Days || Subject)", weighted = TRUE),
  ml = record("lme4", "cake", "angle ~ recipe + temp + (1 | replicate/recipe)", reml = FALSE, profiled = TRUE),
  split_plot = record("MASS", "oats", "Y ~ N * V + (1 | B/V)", profiled = TRUE),
  factor_slopes = record("nlme", "Machines", "score ~ Machine + (Machine | Worker)"),
  nested_slopes = record("nlme", "Pixel", "pixel ~ day + Side + I(day^2) + (day | Dog) + (1 | Dog:Side)"),
  crossed = record("datasets", "OrchardSprays", "log(decrease) ~ treatment + (1 | rowpos) + (1 | colpos)")
)

d <- prepared("lme4", "sleepstudy")
small <- lmer(Reaction ~ 1 + (1 | Subject), d, control = tight)
middle <- lmer(Reaction ~ Days + (1 | Subject), d, control = tight)
large <- lmer(Reaction ~ Days + (Days | Subject), d, control = tight)
ratios <- c(anova(small, middle)$Chisq[2], anova(middle, large, refit = FALSE)$Chisq[2], anova(middle, lm(Reaction ~ Days, d))$Chisq[2])
jsonlite::write_json(list(fits = fits, ratios = ratios), "mixed.json", auto_unbox = TRUE, digits = I(10), null = "null")
