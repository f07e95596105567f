"""What the events of a reasoning session mean."""
