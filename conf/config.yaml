defaults:
  - _self_
  - dataset: cifar10
  - model: resnet18
  - attack: pgd
  - noise: eps_8_255
  - detector: agd
  - scale: laptop
  - override hydra/sweeper: grids

fit_attack: mixture  # What a supervised detector is fitted on: mixture, same, or an attack's name.
fit_stop: budget  # How a named fit_attack stops. With first it is unrounded.
fit_noise: null  # Its budget, if not the test attack's.
paired_clean: false  # Compare only with the sources of successful attacks, as the AGD paper does.
fpr: 0.05
precision: auto
seed: 0
runs_dir: runs
export: false  # Write each job's clean and attacked images as PNG, with a manifest.
save_guard: false  # Write each job's detector as a guard file.

# For sweeps over several datasets or models: paths.svhn=FOLDER, weights.svhn.resnet34=FILE.
paths: {}
weights: {}

dataset:
  path: ${oc.select:'paths.${dataset.name}',null}
  size: 32
  crop: null  # Keep this middle share of the shorter side, instead of squashing.
  channels: 3
  flip: true  # Whether a mirrored image keeps its class.
  mean: 0.5
  std: 0.25
  rows:  # [start, stop] pins a split. Rows count through the training part, then the test part.
    train: null
    reference: null
    fit: null
    calibration: null
    test: null
  shares: {}  # How the splits that are not pinned divide the rest. 4:3:2:1:2, in the order above.

model:
  weights: ${oc.select:'weights.${dataset.name}.${model.name}',null}  # Skips training.
  pretrained: false  # Whether your factory loads its own weights.
  mean: null  # Null takes the dataset's.
  std: null
  epochs: ${scale.epochs}
  processes: 1  # More trains under DDP.

# An experiment's jobs: each entry maps keys to comma-separated values, and runs their product.
grids: []

wandb:
  mode: auto  # Online if there is a key, else offline. Also: online, offline, disabled.
  project: exaid_agd
  entity: null
  upload_images: false  # The gallery, when it shows images from a path of yours.
  upload_guard: false  # It holds reference images and a key.

hydra:
  mode: MULTIRUN  # A single run is a sweep of one job.
  output_subdir: null  # Each job's result.json holds its config.
  job_logging:  # Libraries' chatter stays off the console.
    root: {level: WARNING}
    loggers: {exaid_agd: {level: INFO}}
  help:
    header: |
      Compare detectors of adversarial images. Without overrides: CIFAR-10 and ResNet-18.

        python -m exaid_agd +experiment=quickstart
        python -m exaid_agd dataset=digits model=small detector=agd,margin noise=0.1

      `exaid-agd list` describes each of the names below.
  job:
    name: exaid_agd
  sweep:
    dir: ${runs_dir}/sweeps/${now:%Y-%m-%d_%H-%M-%S_%f}
