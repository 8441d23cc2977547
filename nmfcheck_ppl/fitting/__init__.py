"""Minimum-KL and MAP fits: one solver loop, two passes over the counts."""
