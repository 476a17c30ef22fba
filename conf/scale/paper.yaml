# The papers' sizes, for a GPU. Null takes the whole split.
stand_in: false
images: {train: null, reference: 20000, fit: 10000, calibration: null, test: null}
cw_images: null
cw_searches: 9
cw_steps: 1000
epochs: 100
trunk_steps: 10000
background: {default: 16, paper: 100}
resamples: 1000
