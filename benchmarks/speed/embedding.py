"""Texts embedded a second, beside sentence-transformers in float32 and bfloat16, and ONNX."""

import os
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import numpy as np
import onnxruntime
import pandas as pd
import torch
from huggingface_hub import hf_hub_download
from sentence_transformers import SentenceTransformer
from sklearn.preprocessing import normalize

from benchmarks.harness import Record, Run, print_table
from steadfit._data.embeddings import embed_column
from steadfit._data.encoder_spec import DEFAULT_ENCODERS, EncoderSpec
from steadfit._data.encoders import pin_encoder
from steadfit._devices import using_device

ONNX_COPY = "Xenova/all-MiniLM-L6-v2"  # The default encoder, exported.
DATA = {"short": ("text/banking77.csv.gz", 2000), "long": ("noisy/noisyag-news-med.csv.gz", 600)}
BATCH = 32
Embed = Callable[[list[str]], np.ndarray]


def main(run: Run, encoder: str = DEFAULT_ENCODERS["text"]) -> list[Record]:
    records = []
    with using_device("cpu"):
        methods = _methods(pin_encoder("text", encoder), run)
        for name, (file, n_rows) in DATA.items():
            if run.smoke:
                texts = [" ".join(["word"] * length) for length in range(1, 9)]
            else:
                column = pd.read_csv(run.data_file(file, "the source in docs/benchmarks.md"))[
                    "text"
                ]
                texts = column.drop_duplicates().sample(n_rows, random_state=0).tolist()
            compute = partial(_compare, methods, texts)
            records.append(run.measure(compute, texts=name, threads=run.threads))
    print_table(
        "Texts a CPU second, and the largest distance from steadfit's unit vectors",
        ["method", *(f"{name} texts" for name in DATA), "distance"],
        (
            [
                method,
                *(f"{each[method]['rate']:.0f}" for each in records),
                f"{max(each[method]['distance'] for each in records):.0e}",
            ]
            for method in methods
        ),
    )
    return records


def _methods(spec: EncoderSpec, run: Run) -> dict[str, Embed]:
    plain, narrow = (SentenceTransformer(spec.name, device="cpu") for _ in range(2))
    methods = {
        "steadfit": partial(_uncached, spec),
        "steadfit, bfloat16": partial(_uncached, replace(spec, bfloat16=True)),
        "sentence-transformers": plain.encode,
        "sentence-transformers, bfloat16": narrow.to(torch.bfloat16).encode,
    }
    if not run.smoke:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = run.threads
        file = hf_hub_download(ONNX_COPY, "onnx/model.onnx")
        methods["onnxruntime"] = partial(_onnx, onnxruntime.InferenceSession(file, options), plain)
    return methods


def _uncached(spec: EncoderSpec, texts: list[str]) -> np.ndarray:
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, STEADFIT_CACHE=folder):
        return embed_column(spec, "text", texts, Counter())[0]


def _onnx(
    session: onnxruntime.InferenceSession, model: SentenceTransformer, texts: list[str]
) -> np.ndarray:
    """Batches sorted by length, as the ONNX backend of sentence-transformers makes them."""
    order, sums = np.argsort([len(text) for text in texts]), []
    for start in range(0, len(texts), BATCH):
        batch = model.preprocess([texts[at] for at in order[start : start + BATCH]])
        inputs = {each.name: batch[each.name].numpy() for each in session.get_inputs()}
        sums.append((session.run(None, inputs)[0] * inputs["attention_mask"][..., None]).sum(1))
    return np.concatenate(sums)[order.argsort()]


def _compare(methods: dict[str, Embed], texts: list[str]) -> Record:
    figures, ours = {}, None
    for name, embed in methods.items():
        embed(texts[:BATCH])
        start = time.process_time()
        vectors = normalize(embed(texts))
        seconds, ours = time.process_time() - start, vectors if ours is None else ours
        distance = float(np.linalg.norm(vectors - ours, axis=1).max())
        figures[name] = {"rate": len(texts) / seconds, "distance": distance}
    return figures
