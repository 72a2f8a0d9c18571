"""Does it train and infer, in which precisions, on how many cards, how fast, and did that get worse?"""

SPECS = {"train": "TrainBertShort", "infer": "BertInfer"}
PRECISIONS = ("float32", "half", "bfloat16")
STRATEGIES = ("data", "optimizer", "weights", "tensor")
