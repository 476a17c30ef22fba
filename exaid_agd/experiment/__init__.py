"""Cached stages, metrics and tracking for the jobs of a sweep."""
