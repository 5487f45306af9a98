"""The kit that chapters use: `setup`, `%%cuda`, displays, widgets, and the marking of exercises."""
