"""Metrics and checks that qualify a model. Nothing here imports PyTorch."""

DRY_CHECKS = ("faults", "lights", "small-objects", "flicker")  # here so that `--help` does not import NumPy
