"""Workers that take scans and recomputations from a queue in the PostgreSQL store."""
