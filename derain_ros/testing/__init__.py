"""Helpers that drive a node over DDS, for the demo, the benchmarks and the tests."""
