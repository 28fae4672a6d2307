"""The model file, and the predictors that it can hold."""
