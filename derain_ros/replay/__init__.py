"""Plays a bag through the derain node without dropping a frame, and records its outputs."""
