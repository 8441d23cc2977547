"""Validated, labelled counts, and the readers that make them from files."""
