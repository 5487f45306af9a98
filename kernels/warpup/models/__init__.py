"""The decoder that the engine runs, its loader, and the bridge to `transformers`."""
