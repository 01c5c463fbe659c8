"""What is learned about the model once, at λ = 1, and then held in every fit."""
