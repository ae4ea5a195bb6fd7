# Usage: Rscript peers.R FUNCTION DATA.csv ARGUMENT THREADS
# Prints the function's numbers, and the seconds that it took, as JSON.
args <- commandArgs(trailingOnly = TRUE)

peers <- list(
  grf = function(data, seed) {
    forest <- grf::causal_forest(
      as.matrix(data[, -(1:2)]), data[[1]], data[[2]],
      num.threads = as.integer(args[4]), seed = as.integer(seed)
    )
    average <- grf::average_treatment_effect(forest)
    list(estimate = average[[1]], se = average[[2]], theta = predict(forest)$predictions)
  },
  AER = function(data, formula) {
    fit <- AER::tobit(as.formula(formula), data = data)
    list(llf = logLik(fit), se = sqrt(diag(vcov(fit))))
  },
  mlogit = function(data, formula) {
    wide <- dfidx::dfidx(data, choice = "y", varying = grep("_a[0-9]", names(data)), sep = "_")
    nests <- list(first = c("a0", "a1"), second = c("a2", "a3"))
    fit <- mlogit::mlogit(as.formula(formula), wide, nests = nests)
    list(llf = logLik(fit), se = sqrt(diag(vcov(fit))))
  }
)

suppressPackageStartupMessages(library(args[1], character.only = TRUE))
data <- read.csv(args[2])
seconds <- system.time(result <- peers[[args[1]]](data, args[3]))[["elapsed"]]
numbers <- sapply(c(result, seconds = seconds), function(x) toString(sprintf("%.15g", x)))
cat("{", toString(sprintf('"%s": [%s]', names(numbers), numbers)), "}")
