"""Pretrained text and image encoders, as torch modules that can also be fine-tuned."""

import hashlib
import json
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.backends import mkl, mkldnn

from steadfit._data.encoder_spec import EncoderSpec, require_extra
from steadfit._data.images import open_image
from steadfit._devices import current_device, is_gpu_full
from steadfit._errors import InputError
from steadfit._generators import borrowed_generators
from steadfit._progress import progress_bar

# Without `use_kernels=False`, transformers fetches code from the Hub and runs it on a GPU.
_WEIGHTS = {"use_safetensors": True, "use_kernels": False, "dtype": torch.float32}
# The libraries take a file that is not in their cache for one that the model does not have.
_TELLING_FILES = {
    "text": ("config.json", "modules.json", "tokenizer_config.json", "tokenizer.json"),
    "image": ("config.json", "preprocessor_config.json"),
}
_SHORT_TEXT = 16  # Tokens. Up to here, a pass costs about the same.
_IMAGE_SIDE = 256  # A little over the 224 pixels that most encoders crop to.


class Encoder(nn.Module, ABC):
    """Cells to tensors by `preprocess`, and tensors to embeddings of unit length by a call."""

    default_prompt = ""

    @abstractmethod
    def prepare(self, cell: str) -> Any:
        """Load one cell, raising `InputError` if it is broken."""

    @abstractmethod
    def collate(self, prepared: list[Any]) -> dict[str, Tensor]:
        """Make one batch, on the CPU, of what `prepare` gave."""

    @abstractmethod
    def pool(self, inputs: dict[str, Tensor]) -> Tensor:
        """The model's own vector for each row."""

    def by_length(self, cells: list[str]) -> list[str]:
        """Order cells so that neighbours need little padding."""
        return cells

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
    def __init__(self, name: str, prompt: str, **source: Any) -> None:
        from sentence_transformers import SentenceTransformer

        super().__init__()
        self.model = SentenceTransformer(name, device="cpu", model_kwargs=dict(_WEIGHTS), **source)
        self.prompt = prompt
        self.default_prompt = self.model.prompts.get(self.model.default_prompt_name) or ""

    def prepare(self, cell: str) -> str:
        return cell[:20_000]  # Far more than the model reads, and quick to tokenise.

    def collate(self, prepared: list[str]) -> dict[str, Tensor]:
        batch = self.model.preprocess(prepared, prompt=self.prompt or None)
        if "prompt_length" in batch:  # For models that leave the prompt out of their mean.
            batch["prompt_length"] = torch.full([len(prepared)], batch["prompt_length"])
        return {name: value for name, value in batch.items() if isinstance(value, Tensor)}

    def by_length(self, cells: list[str]) -> list[str]:
        mask = self.collate([*map(self.prepare, cells)]).get("attention_mask")
        return cells if mask is None else [cells[at] for at in mask.sum(1).argsort(stable=True)]

    def pool(self, inputs: dict[str, Tensor]) -> Tensor:
        mask = inputs.get("attention_mask")
        if mask is None or not mask.is_cpu or not torch.is_grad_enabled():
            return self.model(inputs)["sentence_embedding"]
        # A training batch is not sorted by length, and a CPU pays in full for its padding.
        octaves, parts = mask.sum(1).clamp(min=_SHORT_TEXT).log2().ceil(), []
        for octave in octaves.unique():
            own = {name: value[octaves == octave] for name, value in inputs.items()}
            used = own["attention_mask"].any(0)
            own = {name: value[:, used] if value.ndim > 1 else value for name, value in own.items()}
            parts.append(self.model(own)["sentence_embedding"])
        return torch.cat(parts)[octaves.argsort(stable=True).argsort()]


class _ImageEncoder(Encoder):
    def __init__(self, name: str, **source: Any) -> None:
        from transformers import AutoImageProcessor, AutoModel

        super().__init__()
        self.processor = AutoImageProcessor.from_pretrained(name, backend="pil", **source)
        model, report = AutoModel.from_pretrained(
            name, output_loading_info=True, **_WEIGHTS, **source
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
        with borrowed_generators():
            yield
    except Exception as error:  # The Hub, the file system and each model raise their own kinds.
        if isinstance(error, InputError) or is_gpu_full(error):
            raise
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


def _is_cached(spec: EncoderSpec) -> bool:
    from huggingface_hub import try_to_load_from_cache

    files = _TELLING_FILES[spec.kind]
    return all(try_to_load_from_cache(spec.name, file, revision=spec.revision) for file in files)


def load_encoder(spec: EncoderSpec, *, seed: int = 0) -> Encoder:
    """A copy of one's own, on the CPU and in evaluation mode. `seed` draws any missing weights."""

    def build(name: str, **source: Any) -> Encoder:
        torch.default_generator.manual_seed(seed)
        if spec.kind == "text":
            return _TextEncoder(name, spec.prompt, trust_remote_code=False, **source).eval()
        return _ImageEncoder(name, trust_remote_code=False, **source).eval()

    with progress_bar(f"Loading {spec.name}"), _loading(spec.kind, spec.name):
        if spec.revision.startswith("sha256:"):
            return build(_find_folder(spec.name, spec.revision), local_files_only=True)
        if _is_cached(spec):
            with suppress(OSError, ValueError, TypeError):  # A download was cut short.
                return build(spec.name, revision=spec.revision, local_files_only=True)
        return build(spec.name, revision=spec.revision)


def _through_onednn(layer: nn.Linear, rows: Tensor) -> Tensor:
    """Torch multiplies float32 with MKL, which is half as fast as oneDNN on some AMD processors.

    This is the operator that `torch.compile` uses. Going through `to_mkldnn` would copy the rows
    there and back, which costs a tenth of the time.
    """
    return torch.ops.mkldnn._linear_pointwise(
        rows.float(), layer.weight, layer.bias, "none", [], ""
    )


@lru_cache(maxsize=2)
def _shared_encoder(spec: EncoderSpec, device: torch.device) -> Encoder:
    encoder = load_encoder(spec).requires_grad_(False).to(device)
    if spec.bfloat16:
        return encoder.bfloat16()
    if device.type == "cpu" and mkl.is_available() and mkldnn.is_available():
        for layer in encoder.modules():
            if type(layer) is nn.Linear and layer.weight.dtype == torch.float32:
                layer.forward = partial(_through_onednn, layer)  # type: ignore[method-assign]
    return encoder


def frozen_encoder(spec: EncoderSpec) -> Encoder:
    """One shared copy for computing embeddings, on the device in use. Never train it."""
    return _shared_encoder(spec, current_device())


def pin_encoder(kind: str, name: str, prompt: str | None = None) -> EncoderSpec:
    """Check an encoder given by name, `name@revision` or folder, and record exactly which it is.

    Args:
        kind: "text" or "image".
        name: The encoder. A name without a revision means the one in the cache, if there is one.
        prompt: What to put before each text; by default, what the model asks for.
    """
    folder = Path(name).expanduser()
    with _loading(kind, name):
        if folder.is_dir() or name.startswith((".", "/", "~")):
            name, revision = str(folder.resolve()), _folder_digest(folder)
        else:
            from huggingface_hub import hf_hub_download, try_to_load_from_cache

            name, _, wanted = name.partition("@")
            config = try_to_load_from_cache(name, "config.json", revision=wanted or None)
            if not isinstance(config, str):
                config = hf_hub_download(name, "config.json", revision=wanted or None)
            folder = Path(config).parent
            revision = folder.name  # The Hub's cache names each commit's folder after it.
        spec = EncoderSpec(kind, name, revision, 0)
        _refuse_pickles(name, folder)
        trial = load_encoder(spec, seed=1)
        _refuse_pickles(name, folder)  # Again, for what has only now been downloaded.
        first, default = _probe(trial, name), trial.default_prompt
        del trial
        spec = replace(spec, width=first.shape[1])
        if not torch.allclose(first, _probe(frozen_encoder(spec), name), atol=0.01):
            raise InputError(
                f"The encoder {name!r} gives other embeddings each time: its files lack some of "
                "its weights, or it draws at random. Choose another with --encoder."
            )
    return replace(spec, prompt=default if prompt is None or kind != "text" else prompt)


def _probe(encoder: Encoder, name: str) -> Tensor:
    cell = "a short text" if isinstance(encoder, _TextEncoder) else ""
    with torch.no_grad():
        vectors = encoder(encoder.collate([encoder.prepare(cell)])).cpu()
    if vectors.ndim != 2 or not vectors.isfinite().all():
        raise InputError(
            f"The encoder {name!r} does not give one vector of numbers for a row (the shape is "
            f"{tuple(vectors.shape[1:])}). Choose one that pools its output, with --encoder."
        )
    return vectors


def _refuse_pickles(name: str, folder: Path) -> None:
    """The modules after the transformer fall back on `.bin` files, which no digest covers."""
    listed = folder / "modules.json"
    for module in json.loads(listed.read_bytes()) if listed.is_file() else []:
        for path in (folder / module["path"]).rglob("pytorch_model.bin") if module["path"] else []:
            if not path.with_name("model.safetensors").exists():
                raise InputError(
                    f"The encoder {name!r} keeps weights in {path.relative_to(folder)}, and only "
                    "safetensors are loaded. If you trust it, convert it with "
                    "SentenceTransformer(NAME).save(FOLDER), and pass --encoder FOLDER."
                )
