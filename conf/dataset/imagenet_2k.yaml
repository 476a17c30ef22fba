# A small ImageNet copy whose training part, of 1,000 unseen images, serves as the references.
defaults:
  - imagenet
  - _self_

rows:
  train: [0, 0]
  reference: [0, 1000]
shares: {fit: 2, calibration: 1, test: 2}
