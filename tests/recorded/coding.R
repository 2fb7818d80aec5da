# Writes coding.json: R's model matrices for random formulas. Run it from this folder.
set.seed(1)
d <- expand.grid(a = c("p", "q", "r"), b = c("m", "n"), c = c("u", "v", "w", "z"), stringsAsFactors = TRUE)
d$x <- round(rnorm(24), 1); d$t <- round(rnorm(24), 1); d$y <- 1:24
piece <- function(depth) {
  if (depth == 0 || runif(1) < 0.25) return(sample(c("a", "b", "c", "x", "t"), 1))
  op <- sample(c("+", "+", ":", "*", "/", "-", "%in%"), 1)
  text <- paste0("(", piece(depth - 1), " ", op, " ", piece(depth - 1), ")")
  if (op == "+" && runif(1) < 0.2) paste0(text, "^2") else text
}
cases <- list()
while (length(cases) < 150) {
  formula <- paste("y ~", sample(c("", "", "0 +"), 1), piece(2), "+", piece(2))
  if (grepl("\\((.) - \\1\\)", formula)) next
  X <- model.matrix(as.formula(formula), d)
  # Two weighted sums stand for each column.
  cases[[length(cases) + 1]] <- list(formula = formula, names = I(colnames(X)), sums = I(round(c(cbind(1:24, (1:24)^2) |> crossprod(X)), 6)))
}
jsonlite::write_json(list(data = d, cases = cases), "coding.json", dataframe = "columns", auto_unbox = TRUE, digits = NA)
