# A forest judges adversarial gradient directions.
name: agd
preset: default  # Or paper. docs/detectors.md lists the other settings.
