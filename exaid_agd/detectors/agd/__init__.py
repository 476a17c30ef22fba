"""AGD: a forest judges adversarial gradient directions (Wu et al., 2021)."""
