"""Model checks: statistics, the bootstrap, and what they say about a misfit."""
