# Per-class heads judge the prediction's explanation. It sees no attack in fitting.
name: exaid_unknown
preset: default  # Or paper. docs/detectors.md lists the other settings.
