# Seconds. Checks that everything runs; its numbers mean nothing.
name: smoke
stand_in: true  # The digits and the small model replace downloads and training; grids shrink.
images: {train: 600, reference: 220, fit: 60, calibration: 40, test: 40}
imagenet_images: {train: 0, reference: 20, fit: 10, calibration: 20, test: 10}
imagenet_costly: 2
attacks:
  cw: {images: 12, searches: 2, steps: 20}
  boundary: {images: 12, steps: 20}
  apgd: {steps: 10}
  square: {queries: 20}
  adaptive_joint: {images: 12, steps: 3}
  adaptive_orthogonal: {images: 12, steps: 3}
epochs: 6
second_model_epochs: 2
trunk_steps: 4
background: {default: 2, paper: 2}
resamples: 100
