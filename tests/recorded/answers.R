# Writes answers.json. Run from this folder: Rscript answers.R
suppressMessages({library(car); library(emmeans); library(mmrm)})
set.seed(1)
d <- na.omit(read.csv("../../examples/penguins.csv", stringsAsFactors = TRUE, na.strings = c("", "NA")))
d <- transform(d, mass = body_mass_g, flipper = flipper_length_mm, depth = bill_depth_mm, heavy = body_mass_g > 3700)
d$dose <- c(0, 1, 2, 8)[1 + seq_len(nrow(d)) %% 4]
trial <- expand.grid(visit = factor(c("v1", "v2", "v3", "v4", "v5")), subject = factor(1:36))
trial$arm <- factor(c("control", "high", "low")[1 + as.integer(trial$subject) %% 3])
trial$y <- round(c(replicate(36, cumsum(rnorm(5)))) + 0.3 * as.integer(trial$visit) * (trial$arm == "high"), 2)
trial <- trial[as.integer(trial$visit) <= 2 + as.integer(trial$subject) %% 7, ]
shown <- function(e, ...) {
  s <- as.data.frame(summary(e, infer = TRUE, ...))
  low <- s[[grep("lower.CL|asymp.LCL", names(s))]]
  list(estimate = s[[match("SE", names(s)) - 1]], std_error = s$SE, p_value = s$p.value, conf_low = low)
}
delta <- function(m, text) with(deltaMethod(m, text), list(estimate = Estimate, std_error = SE))
m <- lm(mass ~ species * sex + species * flipper + depth, d)
logged <- lm(log(mass) ~ species + sex + depth, d)
rooted <- lm(sqrt(mass) ~ species + sex + depth, d)
binary <- glm(heavy ~ sex + depth + island, binomial, d, control = list(epsilon = 1e-14))
repeated <- mmrm(y ~ arm * visit + us(visit | subject), trial)
by_sex <- emmeans(m, "species", by = "sex")
cells <- emmeans(m, c("species", "sex"))
within <- joint_tests(lm(mass ~ species * sex * depth, d), by = "sex")
within <- within[order(within$sex, match(within$`model term`, c("species", "depth", "species:depth"))), ]
squares <- Anova(m)$`Sum Sq`
scaled <- summary(lm(scale(d$mass) ~ scale(model.matrix(m)[, -1])))$coefficients[-1, ]
jsonlite::write_json(list(
  trial = trial,
  ratio = delta(logged, "sexmale / depth"),
  curved = delta(logged, "100 * (exp(sexmale) - 1) + sqrt(depth) * speciesGentoo^2"),
  control = shown(contrast(by_sex, "trt.vs.ctrl", ref = 2, adjust = "mvt")),
  custom = shown(contrast(by_sex, list(own = c(0.5, 0.5, -1)))),
  trend = shown(contrast(emmeans(lm(mass ~ factor(dose) + sex, d), "dose"), "poly")),
  spaced = shown(contrast(emmeans(lm(mass ~ factor(dose) + sex, d), "dose"), "opoly", scores = c(0, 1, 2, 8))),
  interaction = shown(contrast(cells, interaction = "pairwise")),
  slopes = shown(pairs(emtrends(m, "species", var = "flipper"))),
  geometric = shown(emmeans(logged, "species", type = "response")),
  ratios = shown(pairs(emmeans(logged, "species", type = "response"))),
  differences = shown(pairs(regrid(emmeans(logged, "species")))),
  squared = shown(emmeans(rooted, "species", type = "response")),
  root_ratios = shown(pairs(regrid(emmeans(rooted, "species"), "log")), type = "response"),
  plain_ratios = shown(pairs(regrid(emmeans(m, "species"), "log")), type = "response"),
  odds = shown(pairs(emmeans(binary, "sex")), type = "response"),
  risks = shown(pairs(regrid(emmeans(binary, "sex"), "log")), type = "response"),
  few = shown(emmeans(lm(mass ~ dose + sex, d), "dose", cov.keep = "dose")),
  arms = shown(contrast(emmeans(repeated, "arm", by = "visit"), "trt.vs.ctrl", adjust = "mvt")),
  visits = shown(contrast(emmeans(repeated, "visit"), "trt.vs.ctrl", adjust = "mvt")),
  within = list(df = within$df1, statistic = within$F.ratio),
  eta = list(partial_eta2 = head(squares, -1) / (head(squares, -1) + tail(squares, 1))),
  standardised = list(estimate = unname(scaled[, 1]), std_error = unname(scaled[, 2]))
), "answers.json", digits = NA, dataframe = "columns")
