"""A gateway that answers from the exact engine."""
