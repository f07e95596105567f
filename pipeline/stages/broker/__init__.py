"""The broker stage: from a policy and each intent to a decision."""
