# The logistic model of program_speed.py under NIMBLE's default samplers.
# Usage: Rscript nimble_logistic.R FOLDER ITERATIONS. It reads rows.csv, and writes a file a chain.
suppressMessages(library(nimble))
arguments <- commandArgs(trailingOnly = TRUE)
folder <- arguments[1]
iterations <- as.integer(arguments[2])
rows <- read.csv(file.path(folder, "rows.csv"))
S <- max(rows$subject)
K <- 32

code <- nimbleCode({
  for (j in 1:3) slopes[j] ~ dnorm(0, sd = 2)
  spread ~ T(dnorm(0, sd = 1), 0, )
  for (k in 1:K) level[k] ~ dnorm(0, sd = 3)
  label[1:S] ~ dCRP(1, size = S)
  for (s in 1:S) own[s] ~ dnorm(level[label[s]], sd = spread)
  for (i in 1:N) {
    logit(p[i]) <- own[subject[i]] + slopes[1] * x1[i] + slopes[2] * x2[i] + slopes[3] * x3[i]
    y[i] ~ dbern(p[i])
  }
})
start <- function() list(
  slopes = rep(0, 3), spread = 1, level = rnorm(K), label = sample(4, S, TRUE), own = rnorm(S)
)

set.seed(0)
began <- proc.time()[["elapsed"]]
constants <- c(list(N = nrow(rows), S = S, K = K), rows[c("subject", "x1", "x2", "x3")])
model <- nimbleModel(code, constants, list(y = rows$y), start())
sampler <- buildMCMC(configureMCMC(model, monitors = c("slopes", "spread", "level", "label")))
compiled <- compileNimble(model, sampler)
compiling <- proc.time()[["elapsed"]] - began

running <- 0
for (chain in 1:4) {
  began <- proc.time()[["elapsed"]]
  draws <- runMCMC(compiled$sampler, iterations * 1.5, iterations / 2, inits = start(), progressBar = FALSE)
  running <- running + proc.time()[["elapsed"]] - began
  part <- function(name) draws[, startsWith(colnames(draws), name), drop = FALSE]
  sizes <- t(apply(part("label"), 1, tabulate, K))
  table <- cbind(part("slopes"), part("spread"), part("level"), sizes)
  write.table(table, file.path(folder, paste0(chain, ".txt")), row.names = FALSE, col.names = FALSE)
}
writeLines(as.character(c(compiling, running)), file.path(folder, "seconds.txt"))
