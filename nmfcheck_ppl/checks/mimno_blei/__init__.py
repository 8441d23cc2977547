"""Mimno and Blei's checks of each topic."""
