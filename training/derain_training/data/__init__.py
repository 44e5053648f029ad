"""From directories of pictures to batches of training crops."""
