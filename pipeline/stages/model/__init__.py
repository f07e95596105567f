"""The model stage: calls, from request to reply."""
