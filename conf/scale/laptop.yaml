# Two cores.
name: laptop
stand_in: false
images: {train: 20000, reference: 20000, fit: 1000, calibration: 500, test: 600}  # At most.
imagenet_images: {train: 0, reference: 1000, fit: 150, calibration: 200, test: 120}
imagenet_costly: 60  # In place of `images` below.
attacks:
  cw: {images: 240, searches: 5, steps: 100}
  boundary: {images: 240, steps: 2000}
  deepfool: {images: 240}
  apgd: {images: 240, steps: 100}
  square: {images: 240, queries: 1000}
  adaptive_joint: {images: 240, steps: 100}
  adaptive_orthogonal: {images: 240, steps: 100}
epochs: 24
second_model_epochs: 10
trunk_steps: 5400
background: {default: 4, paper: 16}
resamples: 1000
