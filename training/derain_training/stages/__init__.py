"""The three stages: drop synthesis, filtering of the generated pairs, and rain removal."""
