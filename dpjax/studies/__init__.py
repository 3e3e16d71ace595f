"""Many replications as one compiled call."""
