# Seconds. Checks that everything runs; its numbers mean nothing.
stand_in: true  # The digits and the small model replace downloads and training; grids shrink.
images: {train: 600, reference: 100, fit: 60, calibration: 40, test: 40}
cw_images: 12
cw_searches: 2
cw_steps: 20
epochs: 6
trunk_steps: 4
background: {default: 2, paper: 2}
resamples: 100
