# A small smooth deformation, with no bound per pixel.
name: adef
targeted: false
steps: 50
candidates: 1
sigma: 0.5
overshoot: 1.2
