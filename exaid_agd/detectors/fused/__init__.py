"""The detector that combines evidence that fails in different places."""
