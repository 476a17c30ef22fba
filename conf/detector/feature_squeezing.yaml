# The softmax's largest change under a median, fewer bits or non-local means.
name: feature_squeezing
