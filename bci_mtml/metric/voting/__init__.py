"""How distances under a learned metric become class probabilities."""
