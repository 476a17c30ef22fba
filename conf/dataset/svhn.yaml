name: svhn
path: null
size: 32
channels: 3
flip: false  # Whether a mirrored image keeps its class.
mean: 0.45
std: 0.2
rows:  # [start, stop] pins a split. Rows count through the training part, then the test part.
  train: null
  reference: null
  fit: null
  calibration: null
  test: null
