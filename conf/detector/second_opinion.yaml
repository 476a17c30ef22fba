# A control: EXAID's heads without the explanation.
name: second_opinion
preset: default  # Or paper. docs/detectors.md lists the other settings.
