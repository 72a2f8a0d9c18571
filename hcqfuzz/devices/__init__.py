"""Which cards there are, and who may use them."""
