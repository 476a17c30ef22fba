# Steps to the nearest boundary of the linearised model.
name: deepfool
steps: 50
candidates: 10
