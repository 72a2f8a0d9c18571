"""MLPerf BERT pretraining on tinygrad, with checks of its own arithmetic."""
