"""Plots of fits and results. Each draws on one matplotlib Axes, in the active style."""
