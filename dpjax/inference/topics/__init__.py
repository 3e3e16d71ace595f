"""Inference for `TopicModel`: blocked Gibbs sampling of all tokens at once."""
