"""Where users' arrays, frames and files become a model's input."""
