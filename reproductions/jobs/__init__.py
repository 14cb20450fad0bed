"""Runs jobs and keeps their outputs. It knows no paper and no model."""
