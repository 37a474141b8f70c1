"""Scoring models: `papagan eval`."""
