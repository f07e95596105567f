"""Evidence for AI systems."""
