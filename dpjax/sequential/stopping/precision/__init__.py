"""Rules that stop at a stated accuracy, and the estimates of error that they rest on."""
