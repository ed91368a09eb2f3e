"""The train-student stage: training, inference, and assembly of the model for `predict`."""
