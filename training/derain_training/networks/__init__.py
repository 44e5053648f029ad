"""The generators, the discriminator and the quality classifier."""
