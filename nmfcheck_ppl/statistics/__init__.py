"""Statistics of a prediction, for the bootstrap and the predictive checks alike."""
