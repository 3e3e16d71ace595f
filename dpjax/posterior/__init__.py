"""What a fit can tell: predictions, partitions, diagnostics and model comparison."""
