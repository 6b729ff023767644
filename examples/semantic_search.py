"""Searches sentences by meaning. The encoder and the embeddings stay on the server.

It needs `pip install 'teletensor[onnx]' huggingface-hub 'tokenizers>=1'`. With a server elsewhere,
put the model under one of its roots, and give that path.
"""

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import teletensor as tt

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "The central bank raised its rates again.",
    "Let the bread rise overnight, and bake it in a hot oven.",
    "A comet will pass close to Mars in May.",
    "The goalkeeper saved two penalties.",
    "Simmer the onions until they are soft.",
]

tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json")).compile()
encoder = tt.load_model(hf_hub_download(REPOSITORY, "onnx/model.onnx"))


def embed(texts):
    tokens = tokenizer.encode_batch(texts)
    ids, mask = tt.asarray([x.ids for x in tokens]), tt.asarray([x.attention_mask for x in tokens])
    hidden = encoder(input_ids=ids, attention_mask=mask, token_type_ids=tt.zeros_like(ids))
    total = (hidden * mask[:, :, None].astype(np.float32)).sum(axis=1)
    return total / np.linalg.norm(total, axis=1, keepdims=True)


scores, indices = tt.top_k(embed(SENTENCES) @ embed(["How do I make a loaf?"])[0], 3)
for score, index in zip(*tt.resolve(scores, indices), strict=True):
    print(f"{score:.2f}  {SENTENCES[index]}")
