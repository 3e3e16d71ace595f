"""Inference for the language models: Gibbs sampling in a Chinese restaurant franchise."""
