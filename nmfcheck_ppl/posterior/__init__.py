"""Posteriors of the package's own models: Gibbs, NUTS and SVI, and what a result keeps of them."""
