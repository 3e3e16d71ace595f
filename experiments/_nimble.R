# Random intercepts from a Dirichlet process mixture of normals, under NIMBLE's default samplers.
# Usage: Rscript _nimble.R FOLDER FAMILY CENTRE SCALE ITERATIONS THIN
# It reads y, the subject and x from FOLDER/rows.txt, and writes a file for each chain.
suppressMessages(library(nimble))
arguments <- commandArgs(trailingOnly = TRUE)
folder <- arguments[1]
is_poisson <- arguments[2] == "poisson"
centre <- as.numeric(arguments[3])
width <- as.numeric(arguments[4])
iterations <- as.integer(arguments[5])
rows <- as.matrix(read.table(file.path(folder, "rows.txt")))
S <- max(rows[, 2])
D <- ncol(rows) - 2
K <- 32

effects <- str2lang(paste0("slopes[", 1:D, "] * x[i, ", 1:D, "]", collapse = " + "))
code <- bquote({
  for (j in 1:D) slopes[j] ~ dnorm(0, sd = 2)
  spread ~ T(dnorm(0, sd = 1), 0, )
  for (k in 1:K) level[k] ~ dnorm(centre, sd = width)
  label[1:S] ~ dCRP(1, size = S)
  for (s in 1:S) own[s] ~ dnorm(level[label[s]], sd = spread)
  for (i in 1:N) {
    if (is_poisson) {
      log(expected[i]) <- own[subject[i]] + .(effects)
      y[i] ~ dpois(expected[i])
    } else {
      logit(expected[i]) <- own[subject[i]] + .(effects)
      y[i] ~ dbern(expected[i])
    }
  }
})
start <- function() list(
  slopes = rep(0, D), spread = 1, level = rnorm(K, centre), label = sample(4, S, TRUE),
  own = rnorm(S, centre)
)

set.seed(0)
began <- proc.time()[["elapsed"]]
constants <- list(
  N = nrow(rows), S = S, D = D, K = K, centre = centre, width = width,
  subject = unname(rows[, 2]), x = unname(rows[, -(1:2)])
)
model <- nimbleModel(code, constants, list(y = unname(rows[, 1])), start())
sampler <- buildMCMC(configureMCMC(model, monitors = c("slopes", "spread", "level", "label")))
compiled <- compileNimble(model, sampler)
compiling <- proc.time()[["elapsed"]] - began

running <- 0
for (chain in 1:4) {
  began <- proc.time()[["elapsed"]]
  draws <- runMCMC(
    compiled$sampler, iterations * 1.5, iterations / 2, thin = as.integer(arguments[6]),
    inits = start(), progressBar = FALSE
  )
  running <- running + proc.time()[["elapsed"]] - began
  part <- function(name) draws[, startsWith(colnames(draws), name), drop = FALSE]
  sizes <- t(apply(part("label"), 1, tabulate, K))
  table <- cbind(part("slopes"), part("spread"), part("level"), sizes)
  write.table(table, file.path(folder, paste0(chain, ".txt")), row.names = FALSE, col.names = FALSE)
}
writeLines(as.character(c(compiling, running)), file.path(folder, "seconds.txt"))
