# CIFAR-10, split as in the AGD paper. The classifier learns from rows 0 to 19,999.
defaults:
  - cifar10
  - _self_

rows:
  train: [0, 20000]
  reference: [20000, 40000]
  fit: [40000, 49000]
  calibration: [49000, 50000]
  test: [50000, 60000]
