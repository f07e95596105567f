"""The scan stage: from a plan and its replies to a verdict."""
