"""Other people's recordings to start from: which they are, what is kept of each person, and the fitted model."""
