"""Does it train and infer, in which precisions, on how many cards, how fast, and did that get worse?"""
