"""Results as ArviZ InferenceData, in memory and on disk."""
