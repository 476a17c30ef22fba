"""EXAID: per-class heads judge a prediction's explanation."""
