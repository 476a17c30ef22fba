"""The detectors that the two papers compare with, and the margin as a control."""
