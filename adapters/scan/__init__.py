"""Configuring, running and publishing a scan."""
