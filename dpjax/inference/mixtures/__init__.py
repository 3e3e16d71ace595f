"""Inference for `Mixture`: three Markov chains that share one sweep, and variational Bayes."""
