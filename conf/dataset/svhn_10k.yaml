# A small SVHN copy of 10,000 digits. Its neighbouring rows overlap, so the splits are blocks.
defaults:
  - svhn
  - _self_

rows:
  train: [0, 4000]
  reference: [4000, 8000]
  fit: [8000, 8900]
  calibration: [8900, 9400]
  test: [9400, 10000]
