# Usage: Rscript bnpmix_slice.R DATA GRID OUTPUT WARMUP DRAWS SEED
# Writes each draw's density on the grid, and prints the seconds that the sampler took.
arguments <- commandArgs(trailingOnly = TRUE)
suppressMessages(library(BNPmix))
y <- scan(arguments[1], quiet = TRUE)
grid <- scan(arguments[2], quiet = TRUE)
warmup <- as.integer(arguments[4])
set.seed(as.integer(arguments[6]))
seconds <- system.time(fit <- PYdensity(
  y,
  mcmc = list(
    niter = warmup + as.integer(arguments[5]), nburn = warmup,
    method = "SLI", model = "LS", hyper = FALSE, print_message = FALSE
  ),
  prior = list(strength = 1, discount = 0, m0 = 0, k0 = 0.01, a0 = 2, b0 = 1),
  output = list(grid = grid, out_type = "FULL")
))[["elapsed"]]
write.table(fit$density, arguments[3], row.names = FALSE, col.names = FALSE)
cat(seconds)
