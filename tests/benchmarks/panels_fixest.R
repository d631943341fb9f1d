# Times fixest on two threads for panels.py. Arguments: a folder of columns of doubles, the formula, the form, rounds.
library(fixest)
setFixest_nthreads(2)
arguments <- commandArgs(trailingOnly = TRUE)
files <- list.files(arguments[1], full.names = TRUE)
data <- as.data.frame(setNames(lapply(files, \(file) readBin(file, "double", file.size(file) / 8)), basename(files)))
for (name in c("unit", "year", "firm")) data[[name]] <- as.integer(data[[name]])
if (arguments[3] == "text ids") for (name in c("unit", "firm")) data[[name]] <- paste0("id", data[[name]])

times <- c()
for (round in 0:as.integer(arguments[4])) {
  start <- Sys.time()
  table <- coeftable(feols(as.formula(arguments[2]), data, cluster = ~unit, notes = FALSE))
  times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
}
cat("[", paste(sprintf("%.15g", c(times, table["x1", 1:2])), collapse = ", "), "]\n")
