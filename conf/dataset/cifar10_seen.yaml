# CIFAR-10 for weights that saw the whole training part. Only the references come from it.
defaults:
  - cifar10
  - _self_

rows:
  train: [0, 0]
  reference: [20000, 40000]
  fit: [51000, 59000]
  calibration: [59000, 60000]
  test: [50000, 51000]
