"""The log's formats: records, commitments, the Merkle tree, seals and receipts."""
