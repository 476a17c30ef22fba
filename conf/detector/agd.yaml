# Null takes the preset's value, which docs/detectors.md lists.
name: agd
preset: default  # Or paper.
top_k: null
mu: null  # In grey levels.
step: null  # The paper's epsilon_0: one size, or a list.
layers: null
perturbations: null
references: null
trees: null
leaf_size: null
