"""What is learned about the model once, and then held in every fit."""
