# The papers' sizes, for a GPU. Null takes the whole split.
name: paper
stand_in: false
images: {train: null, reference: 20000, fit: 10000, calibration: null, test: null}
imagenet_images: {train: 0, reference: 10000, fit: 18000, calibration: 2000, test: 20000}
imagenet_costly: null
attacks:
  cw: {searches: 9, steps: 1000}
  boundary: {steps: 25000}
  apgd: {steps: 100}
  square: {queries: 5000}
  adaptive_joint: {images: 1000, steps: 100}
  adaptive_orthogonal: {images: 1000, steps: 1000}
epochs: 100
second_model_epochs: 100
trunk_steps: 10000
background: {default: 16, paper: 100}
resamples: 1000
