"""Renderings of runs, for people and for CI."""
