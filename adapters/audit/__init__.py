"""Showing an auditor a whole store: checkpoints, audits and bundles."""
