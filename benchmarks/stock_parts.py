"""A peer for the search of fact-checks, from stock parts.

It runs RapidOCR as it comes on every picture, multilingual MiniLM in ONNX Runtime's dynamic int8, an exact
Faiss index, and mDeBERTa on the best candidate. Two things favour it: a candidate that is far from the post
skips mDeBERTa, and mDeBERTa runs on our own int8 graph, since the stock conversion spoils its answers.
"""

from concurrent.futures import ThreadPoolExecutor

import faiss
import numpy as np
import xxhash
from more_itertools import chunked, flatten
from peers import CORES, dynamic_int8, open_session
from pybase64 import b64decode
from rapidocr import RapidOCR
from tokenizers import Tokenizer

from veristream.models.claims.models import ClaimModels
from veristream.models.claims.tokens import ENCODER
from veristream.models.hub import TOKENIZER, base_file
from veristream.paths import cache_path

NEAR = 0.7  # the cosine from which a candidate is judged
BATCH = 16  # posts


def exported_minilm():
    import torch
    from transformers import AutoModel

    model = AutoModel.from_pretrained(ENCODER.name, revision=ENCODER.revision, add_pooling_layer=False)
    path, free = cache_path("peers") / "minilm.onnx", torch.export.Dim.DYNAMIC
    torch.onnx.export(model, (torch.arange(8)[None],), path, dynamic_shapes=[{1: free}], opset_version=20)
    return path


class StockParts:
    def __init__(self, claims):
        self.claims, self.threads = claims, ThreadPoolExecutor(CORES)
        self.tokenizer = Tokenizer.from_file(str(base_file(ENCODER.name, ENCODER.revision, TOKENIZER)))
        self.tokenizer.no_padding()
        self.encoder = open_session(dynamic_int8("minilm", exported_minilm), 1)
        self.inference = ClaimModels().inference
        threads = {f"EngineConfig.onnxruntime.{kind}_op_num_threads": 1 for kind in ("intra", "inter")}
        self.ocr = RapidOCR(params=threads | {"Global.log_level": "critical"})
        path = cache_path("peers") / f"claims-{xxhash.xxh3_64_hexdigest(repr(claims).encode())}.npy"
        if not path.exists():
            np.save(path, [*self.threads.map(self.vector, claims)])
        self.index = faiss.IndexFlatIP((vectors := np.load(path)).shape[1])
        self.index.add(vectors)

    def vector(self, text):
        ids = np.array([self.tokenizer.encode(text).ids])
        mean = self.encoder.run(None, {self.encoder.get_inputs()[0].name: ids})[0][0].mean(0)
        return mean / np.linalg.norm(mean)

    def cited(self, posts):
        """The claim that each post asserts, or None."""
        return [*flatten(self.threads.map(self._cited, chunked(posts, BATCH)))]

    def _cited(self, posts):
        faiss.omp_set_num_threads(1)
        texts = [" ".join([post.text, *flatten(map(self._words, post.images))]) for post in posts]
        cosines, rows = self.index.search(np.stack([*map(self.vector, texts)]), 1)
        return [
            claim if cosine >= NEAR and self._entails(text, claim) else None
            for text, [cosine], claim in zip(
                texts, cosines, (self.claims[row] for [row] in rows), strict=True
            )
        ]

    def _words(self, image):
        return getattr(self.ocr(b64decode(image.base64)), "txts", None) or ()

    def _entails(self, text, claim):
        [outputs] = self.inference.run([(text, claim)])
        return outputs[:3].argmax() == 0
