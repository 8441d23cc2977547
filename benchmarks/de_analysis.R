# fastTopics' de_analysis, on the files that de_analysis.py wrote to a folder.
# Arguments: the folder, and the number of Monte Carlo samples.
suppressMessages({library(Matrix); library(fastTopics)})
args <- commandArgs(trailingOnly = TRUE)
setwd(args[1])
read <- function(name) unname(as.matrix(read.table(name)))
X <- as(readMM("counts.mtx"), "CsparseMatrix") * 1
shares <- read("shares.txt")
fit <- list(L = shares, F = read("topics.txt"), s = drop(read("totals.txt")))
class(fit) <- c("multinom_topic_model_fit", "list")
set.seed(1)
clock <- system.time(de <- de_analysis(fit, X, s = fit$s, verbose = FALSE,
                                       control = list(ns = as.integer(args[2]))))
write.table(de$postmean, "folds.txt", row.names = FALSE, col.names = FALSE)
write.table(de$lfsr, "lfsr.txt", row.names = FALSE, col.names = FALSE)
cat(clock[["user.self"]] + clock[["sys.self"]], "\n")
