"""Where batches and initial weights come from."""
