"""Where a series changes its distribution. A tracker weighs the same evidence online."""
