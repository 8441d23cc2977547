"""Parameters as arrays, their priors, and the counts that they describe."""
