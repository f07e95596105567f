"""The pure core: no clock, randomness, files, network or printing."""
