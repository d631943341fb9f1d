# Times fixest or marginaleffects for libraries.py. Arguments: a folder of columns of doubles, the formula, rounds, the task.
arguments <- commandArgs(trailingOnly = TRUE)
files <- list.files(arguments[1], full.names = TRUE)
data <- as.data.frame(setNames(lapply(files, \(file) readBin(file, "double", file.size(file) / 8)), basename(files)))
if ("g" %in% names(data)) data$g <- factor(data$g)
formula <- as.formula(sub("factor(g)", "g", arguments[2], fixed = TRUE))

std_errors <- switch(arguments[4],
  fit = \() fixest::coeftable(fixest::feols(formula, data, nthreads = 2))[, 2],
  slopes = \() marginaleffects::avg_slopes(lm(formula, data), variables = "x1")$std.error,
  means = \() marginaleffects::avg_predictions(lm(formula, data), variables = "g")$std.error
)
times <- c()
for (round in 0:as.integer(arguments[3])) {
  start <- Sys.time()
  errors <- std_errors()
  times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
}
cat("[", paste(sprintf("%.15g", c(times, tail(errors, 1))), collapse = ", "), "]\n")
