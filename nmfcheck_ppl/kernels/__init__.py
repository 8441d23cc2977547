"""Compiled passes over sparse counts. Arrays only: no labels and no model objects."""
