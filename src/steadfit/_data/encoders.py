"""Pretrained text and image encoders, as torch modules that can also be fine-tuned."""

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from steadfit._data.encoder_spec import EncoderSpec, require_extra
from steadfit._data.images import open_image
from steadfit._errors import InputError
from steadfit._progress import progress_bar

_SAFE = {"trust_remote_code": False}
_IMAGE_SIDE = 256


class Encoder(nn.Module, ABC):
    """Cells to tensors by `preprocess`, and tensors to embeddings of unit length by a call."""

    @abstractmethod
    def prepare(self, cell: str) -> Any:
        """Load one cell, raising `InputError` if it is broken."""

    @abstractmethod
    def collate(self, prepared: list[Any]) -> dict[str, Tensor]:
        """Make one batch, on the CPU, of what `prepare` gave."""

    @abstractmethod
    def pool(self, inputs: dict[str, Tensor]) -> Tensor:
        """The model's own vector for each row."""

    def preprocess(self, cells: Sequence[str]) -> dict[str, Tensor]:
        """Turn texts or image paths into a batch. Missing and broken cells embed as zeros."""
        prepared, present = [], []
        for cell in cells:
            try:
                prepared.append(self.prepare(cell))
                present.append(bool(cell))
            except InputError:
                prepared.append(self.prepare(""))
                present.append(False)
        return self.collate(prepared) | {"present": torch.tensor(present)}

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        """Embed a batch, shape `(rows, width)`, on the module's device."""
        device = next(self.parameters()).device
        inputs = {name: tensor.to(device) for name, tensor in inputs.items()}
        present = inputs.pop("present", None)
        vectors = nn.functional.normalize(self.pool(inputs).float(), dim=1)
        return vectors if present is None else vectors * present[:, None]


class _TextEncoder(Encoder):
    def __init__(self, name: str, revision: str | None) -> None:
        from sentence_transformers import SentenceTransformer

        super().__init__()
        weights = {"use_safetensors": True, "dtype": torch.float32}
        self.model = SentenceTransformer(
            name, revision=revision, device="cpu", model_kwargs=weights, **_SAFE
        )

    def prepare(self, cell: str) -> str:
        return cell[:20_000]  # Far more than the model reads, and quick to tokenise.

    def collate(self, prepared: list[str]) -> dict[str, Tensor]:
        batch = self.model.preprocess(prepared)
        return {name: value for name, value in batch.items() if isinstance(value, Tensor)}

    def pool(self, inputs: dict[str, Tensor]) -> Tensor:
        return self.model(inputs)["sentence_embedding"]


class _ImageEncoder(Encoder):
    def __init__(self, name: str, revision: str | None) -> None:
        from transformers import AutoImageProcessor, AutoModel

        super().__init__()
        self.processor = AutoImageProcessor.from_pretrained(
            name, revision=revision, backend="pil", **_SAFE
        )
        model, report = AutoModel.from_pretrained(
            name,
            revision=revision,
            use_safetensors=True,
            dtype=torch.float32,
            output_loading_info=True,
            **_SAFE,
        )
        self.model = getattr(model, "vision_model", model)
        if any(key.startswith("pooler.") for key in report["missing_keys"]):
            self.model.pooler = None  # It would be random, and different on every load.

    def prepare(self, cell: str) -> Any:
        from PIL import Image

        image = open_image(cell, side=_IMAGE_SIDE) if cell else Image.new("RGB", (8, 8))
        return self.processor(image, return_tensors="pt")["pixel_values"]

    def collate(self, prepared: list[Tensor]) -> dict[str, Tensor]:
        return {"pixel_values": torch.cat(prepared)}

    def pool(self, inputs: dict[str, Tensor]) -> Tensor:
        output = self.model(**inputs)
        pooled = getattr(output, "pooler_output", None)
        return output.last_hidden_state[:, 0] if pooled is None else pooled.flatten(1)


@contextmanager
def _loading(kind: str, name: str) -> Iterator[None]:
    """Silence the libraries' own bars and reports, and explain their failures."""
    require_extra(kind)
    from transformers.utils import logging

    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    except InputError:
        raise
    except Exception as error:  # The Hub, the file system and each model raise their own kinds.
        reason = str(error).strip().partition("\n")[0][:300]
        raise InputError(
            f"Cannot load the {kind} encoder {name!r}: {reason} Check the name and the network, "
            "or give --encoder a folder with the model in it"
            + (", or pass --encoder none." if kind == "text" else ".")
        ) from error
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def _folder_digest(folder: Path) -> str:
    if not folder.is_dir():
        raise InputError(f"The encoder folder {folder} does not exist. Check the path.")
    digest = hashlib.sha256()
    for path in sorted(folder.rglob("*")):
        if path.suffix in (".safetensors", ".json", ".txt", ".model") and path.is_file():
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return f"sha256:{digest.hexdigest()}"


def _find_folder(recorded: str, digest: str) -> str:
    """Find an encoder by its digest: where it was at the fit, or where the user says it is now."""
    elsewhere = filter(None, os.environ.get("STEADFIT_ENCODERS", "").split(os.pathsep))
    places = [recorded, *map(os.path.expanduser, elsewhere)]
    present = [place for place in places if os.path.isdir(place)]
    for place in present:
        if _folder_digest(Path(place)) == digest:
            return place
    fault = "has changed since the model was fitted" if recorded in present else "does not exist"
    others = ", and STEADFIT_ENCODERS names no exact copy of it" if places[1:] else ""
    raise InputError(
        f"The encoder folder {recorded} {fault}{others}. Set STEADFIT_ENCODERS to the folder of "
        "a copy, or fit the model again."
    )


def _build(kind: str, name: str, revision: str) -> Encoder:
    build = _TextEncoder if kind == "text" else _ImageEncoder
    with progress_bar(f"Loading {name}"), _loading(kind, name):
        if revision.startswith("sha256:"):
            return build(_find_folder(name, revision), None).eval()
        return build(name, revision).eval()


@lru_cache(maxsize=2)
def frozen_encoder(kind: str, name: str, revision: str) -> Encoder:
    """One shared copy for computing embeddings, on the GPU if there is one. Never train it."""
    device = torch.accelerator.current_accelerator(check_available=True) or "cpu"
    return _build(kind, name, revision).requires_grad_(False).to(device)


def load_encoder(spec: EncoderSpec) -> Encoder:
    """A copy of one's own to fine-tune, on the CPU and in evaluation mode."""
    return _build(spec.kind, spec.name, spec.revision)


def pin_encoder(kind: str, name: str) -> EncoderSpec:
    """Load an encoder by name, `name@revision` or folder, and record exactly which it was."""
    folder = Path(name).expanduser()
    if folder.is_dir() or name.startswith((".", "/", "~")):
        name, revision = str(folder.resolve()), _folder_digest(folder)
    else:
        name, _, wanted = name.partition("@")
        with _loading(kind, name):
            from huggingface_hub import hf_hub_download

            # The Hub's cache keeps each commit's files in a folder named after it.
            revision = Path(
                hf_hub_download(name, "config.json", revision=wanted or None)
            ).parent.name
    encoder = frozen_encoder(kind, name, revision)
    with _loading(kind, name), torch.no_grad():
        return EncoderSpec(kind, name, revision, encoder(encoder.preprocess([""])).shape[1])
