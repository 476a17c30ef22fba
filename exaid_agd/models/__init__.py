"""Architectures, their weights and their training."""
