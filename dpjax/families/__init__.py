"""Models beyond `Mixture`. Each folder holds one family: its model, sampler, fit and plots."""
