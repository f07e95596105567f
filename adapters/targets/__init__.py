"""What a scan can talk to."""
