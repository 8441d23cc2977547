# Time one fastTopics call on the matrices that peers.py wrote to a folder.
# Arguments: the folder, k, the threads, and the iterations (0 for the default fit from nothing).
suppressMessages({library(Matrix); library(fastTopics)})
args <- commandArgs(trailingOnly = TRUE)
setwd(args[1])
k <- as.integer(args[2]); threads <- as.integer(args[3]); iterations <- as.integer(args[4])
read <- function(name, what) readBin(name, what, file.size(name))
shape <- read("shape", "integer")
X <- sparseMatrix(i = read("indices", "integer"), p = read("indptr", "integer"),
                  x = read("values", "double"), dims = shape, index1 = FALSE)
dense <- nnzero(X) > 0.5 * prod(shape)
if (dense) X <- as.matrix(X)
set.seed(1)

run <- function(n) {
  if (n == 0) {
    fit <- fit_topic_model(X, k, verbose = "none", control.init = list(nc = threads),
      control.main = list(numiter = 4, nc = threads),
      control.refine = list(numiter = 4, extrapolate = TRUE, nc = threads))
    return(multinom2poisson(fit))
  }
  start <- init_poisson_nmf(X, L = L0, F = F0, verbose = "none")
  fit_poisson_nmf(X, fit0 = start, numiter = n, method = "scd", verbose = "none",
                  control = list(extrapolate = TRUE, nc = threads))
}
if (iterations > 0) {
  L0 <- matrix(read("loadings", "double"), ncol = k)
  F0 <- matrix(read("factors", "double"), ncol = k)
}
# A quick call is repeated and its fastest time kept, so that R's start-up is not counted.
seconds <- c()
while (length(seconds) < 5 && sum(seconds) < 1) {
  began <- Sys.time()
  fit <- suppressMessages(run(iterations))
  seconds <- c(seconds, as.numeric(Sys.time() - began, units = "secs"))
}
writeBin(c(fit$L), "loadings"); writeBin(c(fit$F), "factors")
writeBin(as.double(fit$progress$dev), "deviances"); writeBin(min(seconds), "seconds")
