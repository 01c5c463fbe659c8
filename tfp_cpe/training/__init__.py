"""What inference methods are built from: `Method`, the objective, batches, Adam, checkpoints and curvature."""
