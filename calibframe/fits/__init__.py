"""Models of the outcome on the prediction: logistic fits, bins and smoothers."""
