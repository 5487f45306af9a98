"""Serves a language model: runs the scheduler's batches, and chooses their tokens."""
