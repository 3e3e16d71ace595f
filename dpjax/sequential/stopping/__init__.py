"""When there are enough samples: the rules, and what they are made of."""
