# Null takes the preset's value, which docs/detectors.md lists.
name: exaid_unknown
preset: default  # Or paper.
heads: null
explainer: null
background: ${scale.background.${detector.preset}}
other_classes: null
wrong_negatives: null
adversarial_negatives: null
epochs: null
trunk_steps: ${scale.trunk_steps}
