"""Renderings of a scan's results."""
