"""Initial weights from a safetensors file: Hugging Face's, or one that tinygrad's trainer saved."""

import json
import re
from pathlib import Path

import numpy as np
import safetensors

from ..batch import Array, from_bfloat16
from ..config import Shape
from ..report import BadSetting
from ..weights import POSITIONS, WORDS, Arrays, weight_shapes
from .files import model_file, reading

RENAMED = [
    (r"^model\.", ""),
    (r"^cls\.pooler\.", "bert.pooler."),
    (r"^(?=embeddings\.|encoder\.|pooler\.)", "bert."),
    (r"\.gamma$", ".weight"),
    (r"\.beta$", ".bias"),
]
AS_IN_BERT = {
    "model_type": "bert",
    "hidden_act": "gelu",
    "layer_norm_eps": 1e-12,
    "position_embedding_type": "absolute",
}
HEAD_WIDTH = 64  # in every published BERT; a file with no config.json beside it is taken to have it


def read_tensors(file: Path) -> Arrays:
    """Gives the tensors that hold floats, as float32."""

    def floats(dtype: str, data: bytes) -> Array:
        if dtype == "BF16":
            return from_bfloat16(data)
        return np.frombuffer(data, f"<f{int(dtype[1:]) // 8}").astype(np.float32, copy=False)

    with reading(file):
        tensors = safetensors.deserialize(file.read_bytes())
        kept = ((name, t) for name, t in tensors if t["dtype"] in ("F64", "F32", "F16", "BF16"))
        return {name: floats(t["dtype"], t["data"]).reshape(t["shape"]) for name, t in kept}


class Pretrained:
    def __init__(self, place: str) -> None:
        only = [*Path(place).glob("*.safetensors"), *Path(place).glob("*.safe")]
        self.file = only[0] if len(only) == 1 else model_file(place, "model.safetensors")
        self.tensors = {}
        for name, values in read_tensors(self.file).items():
            for old, new in RENAMED:
                name = re.sub(old, new, name)
            self.tensors[name] = values
        described = self.file.with_name("config.json") if Path(place).exists() else model_file(place, "config.json")
        with reading(described):
            self.config = dict(json.loads(described.read_text("utf-8-sig"))) if described.exists() else {}
            for name, value in AS_IN_BERT.items():
                if self.config.get(name, value) != value:
                    raise ValueError(f"its {name} is {self.config[name]!r}, and this trainer's is {value!r}")

    def tensor(self, name: str) -> Array:
        if name not in self.tensors:
            raise BadSetting(f"{self.file} has no tensor {name}")
        return self.tensors[name]

    def sizes(self) -> dict[str, int]:
        with reading(self.file):
            vocab, hidden = self.tensor(WORDS).shape
            return {
                "layers": sum(
                    bool(re.fullmatch(r"bert\..*\.intermediate\.dense\.bias", name)) for name in self.tensors
                ),
                "hidden": hidden,
                "heads": self.config.get("num_attention_heads", max(1, hidden // HEAD_WIDTH)),
                "intermediate": len(self.tensor("bert.encoder.layer.0.intermediate.dense.bias")),
                "vocab": vocab,
            }

    def weights(self, shape: Shape, seeded: Arrays) -> Arrays:
        """A head that the file lacks keeps its seeded values."""
        weights = {}
        for name, size in weight_shapes(shape).items():
            is_head = not name.startswith(("bert.embeddings", "bert.encoder"))
            values = seeded[name] if is_head and name not in self.tensors else self.tensor(name)
            weights[name] = values = values[: shape.seq_len] if name == POSITIONS else values
            if values.shape != size:
                raise BadSetting(f"{name} in {self.file} has the shape {values.shape}, and this model needs {size}")
            if not np.isfinite(values).all():
                raise BadSetting(f"{name} in {self.file} holds NaN or infinity")
        return weights
