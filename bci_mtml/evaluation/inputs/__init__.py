"""What is evaluated: data sets, their conditions and cohorts, and who is who among them."""
