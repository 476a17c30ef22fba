# ImageNet-1k, from class folders or Parquet files at dataset.path.
name: imagenet
size: 224
crop: 0.875
mean: [0.485, 0.456, 0.406]
std: [0.229, 0.224, 0.225]
shares: {reference: 10, fit: 18, calibration: 2, test: 20}  # The AGD paper's, in thousands.
