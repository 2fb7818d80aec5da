# Run from this folder, with the survey and jsonlite packages: Rscript survey.R
library(survey)
options(survey.lonely.psu = "adjust")
d <- read.csv("../data/catalogue.csv", na.strings = c("", "NA"))
d <- d[complete.cases(d[c("y", "x", "v", "w", "g", "site", "unit")]), ]
d$gappy <- ifelse(d$unit %in% sort(unique(d$unit))[1:6] | d$v > 1, NA, d$y)
d$lonely <- ifelse(d$unit == sort(unique(d$unit))[1], "alone", d$g)
design <- function(ids, strata = NULL) svydesign(ids, strata = strata, weights = ~w, data = d, nest = TRUE)
fits <- list(
  weights = svyglm(y ~ x + v, design(~1)),
  strata = svyglm(y ~ x + v, design(~1, ~site)),
  units = svyglm(y ~ x + v, design(~unit)),
  both = svyglm(y ~ x * g, design(~unit, ~g)),
  missing_rows = svyglm(gappy ~ x, design(~1, ~site)),
  missing_units = svyglm(gappy ~ x, design(~unit, ~g)),
  domain = svyglm(y ~ x, subset(design(~unit, ~g), v > 0.5)),
  lonely = svyglm(y ~ x, design(~unit, ~lonely))
)
answers <- lapply(fits, function(m) list(estimate = unname(coef(m)), std_error = unname(SE(m)), df = m$df.residual))
answers$both$joint_p <- regTermTest(fits$both, ~x:g)$p[1]
jsonlite::write_json(answers, "survey.json", digits = 14, auto_unbox = TRUE)
