"""What is minimised: a geometry gives distances, triplets and losses judge them, and a problem adds the penalty."""
