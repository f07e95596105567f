"""Looking after a store: erasure, retention, backup, import, and runs that a crash left open."""
