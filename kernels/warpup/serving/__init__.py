"""Requests, their blocks and their schedule, with no tensors; and the replay of traces."""
