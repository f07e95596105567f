"""Reasoning sessions: writing them, asking about them, and the prompts that guide them."""
