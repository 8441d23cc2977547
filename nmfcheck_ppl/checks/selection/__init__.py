"""Choosing the number of topics, and the family."""
