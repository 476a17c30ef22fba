# EXAID, which also sees FGSM in fitting.
name: exaid_familiar
preset: default  # Or paper. docs/detectors.md lists the other settings.
