"""Decide the lens state from frames and from the network's maps. Nothing here runs the network."""
