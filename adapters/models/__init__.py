"""Model files, their cache, and the exact engine's threads."""
