"""Every effect: clock, randomness, network, disk and terminal."""
