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
fpr: 0.05
precision: auto
seed: 0
runs_dir: runs

# An experiment's jobs: each entry maps keys to comma-separated values, and runs their product.
grids: []

wandb:
  mode: auto  # Online if there is a key, else offline. Also: online, offline, disabled.
  project: exaid_agd
  entity: null

hydra:
  mode: MULTIRUN  # A single run is a sweep of one job.
  output_subdir: null  # Each job's result.json holds its config.
  job:
    name: exaid_agd
  sweep:
    dir: ${runs_dir}/sweeps/${now:%Y-%m-%d_%H-%M-%S_%f}
