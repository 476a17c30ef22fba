# Deep k-nearest neighbours: how many references disagree with the prediction.
name: dknn
