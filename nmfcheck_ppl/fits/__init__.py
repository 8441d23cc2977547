"""Labelled fits: making, importing, storing and showing them, and what they predict."""
