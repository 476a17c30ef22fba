# Two cores.
stand_in: false
images: {train: 20000, reference: 20000, fit: 1000, calibration: 500, test: 600}  # At most.
cw_images: 240
cw_searches: 5
cw_steps: 100
epochs: 20
trunk_steps: 1800
background: {default: 4, paper: 16}
resamples: 1000
