"""Follow training: detect steps, and record the batch, loss, gradients and weights of each."""
