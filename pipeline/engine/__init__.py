"""The exact engine's arithmetic."""
