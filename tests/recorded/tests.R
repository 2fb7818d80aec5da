# Writes tests.json. Run from this folder: Rscript tests.R
suppressMessages({library(car); library(emmeans); library(sandwich); library(lmtest)})
d <- read.csv("../data/catalogue.csv", stringsAsFactors = TRUE, na.strings = "")
d$h <- factor(c("p", "q", "r")[1 + (seq_len(nrow(d)) * 7) %% 11 %% 3])
d <- subset(d, complete.cases(d) & w > 0)
holed <- subset(d, !(g == "east" & h == "q"))
summed <- list(g = contr.sum, h = contr.sum)
terms_of <- function(a) {
  a <- a[!rownames(a) %in% c("(Intercept)", "Residuals"), ]
  list(df = a$Df, sum_sq = a$`Sum Sq`, statistic = a[[grep("^F", names(a))]], p_value = a$`Pr(>F)`)
}
tested <- function(a) list(statistic = a$F[2], df = a$Df[2], p_value = a$`Pr(>F)`[2])
shown <- function(e) {
  s <- as.data.frame(summary(e, infer = TRUE))
  list(estimate = s[[match("SE", names(s)) - 1]], std_error = s$SE, p_value = s$p.value, conf_low = s$lower.CL)
}
m <- lm(y ~ g * h + x * g + z, d, weights = w)
curved <- lm(y ~ poly(x, 3) * g + log(z) + h + x:v, d)
plain <- lm(y ~ x + z + v + g, d, weights = w)
unweighted <- lm(y ~ x + z + v + g, d)
small <- lm(y ~ x, d, weights = w)
gap <- lm(y ~ g * h + x, holed)
moved <- function(by) model.matrix(delete.response(terms(curved)), transform(d, x = x + by))
slope <- function(rows) {
  L <- colMeans((8 * (moved(1e-2) - moved(-1e-2)) - moved(2e-2) + moved(-2e-2))[rows, ]) / 12e-2
  c(sum(L * coef(curved)), sqrt(L %*% vcov(curved) %*% L))
}
jsonlite::write_json(list(
  anova1 = terms_of(anova(m)), anova2 = terms_of(Anova(m)),
  anova3 = terms_of(Anova(update(m, contrasts = summed), type = 3)),
  anova2_hc3 = terms_of(Anova(m, vcov. = vcovHC(m, "HC3"))),
  gap1 = terms_of(anova(gap)), gap2 = terms_of(Anova(gap)),
  one = tested(linearHypothesis(m, "2*x - z = 1")),
  two = tested(linearHypothesis(m, c("hq = hr", "(Intercept) + 0.5*x = 2"))),
  two_hc3 = tested(linearHypothesis(m, c("hq = hr", "(Intercept) + 0.5*x = 2"), vcov. = vcovHC(m, "HC3"))),
  compared = anova(small, update(small, ~ . + g), m)$F[-1],
  compared_hc3 = waldtest(small, m, vcov = vcovHC(m, "HC3"))$F[2],
  ratio = unlist(lrtest(small, m)[2, c("Chisq", "Pr(>Chisq)")]),
  means = shown(emmeans(m, "h")), means_by = shown(emmeans(m, "h", by = "g")),
  means_at = shown(emmeans(curved, "g", at = list(x = 2))), means_gap = shown(emmeans(gap, "h")),
  pairs = shown(pairs(emmeans(m, "g"))), pairs_by = shown(pairs(emmeans(m, "h", by = "g"))),
  pairs_holm = shown(pairs(emmeans(m, "g"), adjust = "holm")),
  trends = shown(emtrends(m, "g", "x")),
  slope = slope(TRUE), slope_by = t(sapply(levels(d$h), function(l) slope(d$h == l))),
  vif = unname(vif(plain)[, 1]),
  influence = unname(cbind(rstudent(plain), dffits(plain), dfbetas(plain))[1:12, ]),
  checks = unname(c(
    bptest(unweighted)$statistic, resettest(unweighted)$statistic,
    tseries::jarque.bera.test(resid(unweighted))$statistic, dwtest(unweighted)$statistic,
    max(vif(unweighted)[, 3]^2), max(cooks.distance(unweighted))
  )),
  tukey = sapply(list(c(3.5, 3, 2), c(1, 10, 5), c(5, 4, 30), c(6, 50, 200)), function(a) 1 - ptukey(a[1], a[2], a[3]))
), "tests.json", digits = NA, na = "null", auto_unbox = TRUE)
