"""What inference methods are built from: `Method`, the objective, batches, checkpoints and curvature."""
