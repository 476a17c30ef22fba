"""The two commands: `exaid-agd`, and `python -m exaid_agd` for experiments."""
