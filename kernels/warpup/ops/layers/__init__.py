"""The rest of a transformer's layer: norms, activations, RoPE, and writes to the cache."""
