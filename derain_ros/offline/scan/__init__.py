"""`derain scan`: the lens states of recordings over time, from sampled frames."""
