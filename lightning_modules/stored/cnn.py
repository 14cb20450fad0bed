"""The image encoder of Show and Tell (Vinyals et al. 2015, arXiv:1411.4555): a CNN pretrained on ImageNet.

Departure: the paper's CNN is of the GoogLeNet family. Here it is any vision model that `transformers` loads.
"""

import copy
import json
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from pydantic import BaseModel
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from datamodules.captions.images import load_image
from datamodules.errors import DataError
from datamodules.storage.download import data_home
from datamodules.storage.stored import read_record, replacing, write_atomically
from lightning_modules.precision import in_float32
from lightning_modules.stored.description import from_hub

_SETTINGS, _WEIGHTS = "encoder.json", "encoder.safetensors"
_HUB_FILES = ["config.json", "preprocessor_config.json", "model*.safetensors"]
_SAFE: Any = {"use_safetensors": True, "local_files_only": True, "trust_remote_code": False}


@dataclass(frozen=True)
class Preprocessing:
    """From an RGB image to normalised pixels [3, size, size]."""

    size: int
    resize: int | None  # the short side before the centre is cut out; None squashes the whole image
    mean: Sequence[float]
    std: Sequence[float]
    resample: int = Image.Resampling.BICUBIC.value

    def __call__(self, image: Image.Image) -> Tensor:
        box = None
        if self.resize is not None:
            # Resizing only the centre keeps a long, thin image from growing huge.
            spans = []
            for side in image.size:
                resized = self.resize * side // min(image.size)
                start = (resized - self.size) // 2
                spans.append((start * side / resized, (start + self.size) * side / resized))
            box = (spans[0][0], spans[1][0], spans[0][1], spans[1][1])
        pixels = np.asarray(image.resize((self.size, self.size), self.resample, box), dtype=np.float32)
        scaled = (pixels / 255 - np.array(self.mean, np.float32)) / np.array(self.std, np.float32)
        return torch.from_numpy(scaled).permute(2, 0, 1)


class _RandomCNN(nn.Module):
    """Untrained filters. Global pooling keeps colour and shape; pooling over a grid keeps position."""

    def __init__(self) -> None:
        super().__init__()
        self.fine = nn.Sequential(
            nn.Conv2d(3, 32, 3, 2, 1, padding_mode="replicate"), nn.BatchNorm2d(32), nn.ReLU()
        )
        self.coarse = nn.Sequential(nn.Conv2d(32, 128, 3, bias=False), nn.BatchNorm2d(128), nn.ReLU())
        with torch.no_grad():
            for stage in (self.fine, self.coarse):
                nn.init.kaiming_normal_(stage.get_parameter("0.weight"))
            # Filters that sum to zero ignore flat colour and answer to edges, which carry the shape.
            edges = self.coarse.get_parameter("0.weight")
            edges.sub_(edges.mean((2, 3), keepdim=True))

    def forward(self, pixels: Tensor) -> Tensor:
        fine = self.fine(pixels)  # [N, 32, H/2, W/2]
        edges = self.coarse(fine)  # [N, 128, H/2 - 2, W/2 - 2]
        grid = nn.functional.adaptive_avg_pool2d(edges[:, :8], 3)
        groups = [fine.amax((2, 3)), edges.amax((2, 3)), edges.mean((2, 3)), grid.flatten(1)]
        return torch.cat([nn.functional.layer_norm(group, group.shape[1:]) for group in groups], dim=1)


class _SavedEncoder(BaseModel):
    format: int = 1
    preprocessing: Preprocessing
    backbone: dict[str, Any] | None  # its configuration in `transformers`; None for the random CNN


class ImageEncoder(nn.Module):
    """Pixels [N, 3, H, W] to features [N, feature_size]. Frozen until `requires_grad_(True)`."""

    def __init__(self, backbone: nn.Module, preprocess: Preprocessing) -> None:
        super().__init__()
        self.backbone, self.preprocess = backbone, preprocess
        self.requires_grad_(False).eval()
        with torch.no_grad():
            self.feature_size: int = self(torch.zeros(1, 3, preprocess.size, preprocess.size)).shape[1]

    def forward(self, pixels: Tensor) -> Tensor:
        output = self.backbone(pixels)
        if isinstance(output, Tensor):
            return output
        states = output.last_hidden_state  # a CNN's [N, C, H, W], or a transformer's [N, tokens, C]
        if states.dim() == 4:
            return output.pooler_output.flatten(1)
        return states[:, 0] if hasattr(self.backbone.embeddings, "cls_token") else states.mean(1)

    def train(self, mode: bool = True) -> Self:
        """The backbone stays in evaluation mode: batch statistics would change even a frozen CNN."""
        super().train(mode)
        self.backbone.eval()
        return self

    def save(self, folder: str | Path) -> None:
        """Write a folder that `load_encoder` reads without a model hub."""
        folder = Path(folder)
        config = getattr(self.backbone, "config", None)
        record = _SavedEncoder(
            preprocessing=self.preprocess, backbone=config and json.loads(config.to_json_string())
        )
        weights = {name: tensor.cpu().contiguous() for name, tensor in self.backbone.state_dict().items()}
        with replacing(folder / _WEIGHTS) as file:
            save_file(weights, file)
        write_atomically(folder / _SETTINGS, record.model_dump_json(indent=1))


class Cnn:
    """A frozen CNN that turns photographs into features. `name` is a hub's model, a folder or "random"."""

    def __init__(self, name: str = "microsoft/resnet-50", device: str = "cpu") -> None:
        self._encoder, self._device = load_encoder(name), device
        self.name = pinned_encoder(name, encoder_revision(name))

    def features(self, paths: Sequence[str | Path]) -> np.ndarray:
        return extract_features(self._encoder, paths, self._device)


def load_encoder(name_or_folder: str | Path) -> ImageEncoder:
    """A hub's NAME[@REVISION], a folder in its form or from `save`, or "random": a small untrained CNN."""
    # Building a model draws random numbers, which must not disturb the caller's.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        if name_or_folder == "random":
            return ImageEncoder(_RandomCNN(), Preprocessing(48, None, (0.5,) * 3, (0.25,) * 3))
        folder = locate_encoder(name_or_folder)
        try:
            return _load_saved(folder) if (folder / _SETTINGS).is_file() else _load_pretrained(folder)
        except Exception as error:  # each kind of damage fails in its own way
            raise DataError(f"cannot load {name_or_folder} as an image encoder: {error}") from error


def locate_encoder(name_or_folder: str | Path) -> Path:
    """The folder itself, or the hub's NAME[@REVISION]. A cached copy comes first, so that features stay."""
    from huggingface_hub import errors, snapshot_download

    name = str(name_or_folder)
    if Path(name).expanduser().is_dir():
        return Path(name).expanduser()
    repo, _, revision = name.partition("@")
    files = [*_HUB_FILES, "model.safetensors.index.json"]
    options: Any = {"revision": revision or None, "allow_patterns": files, "local_files_only": True}
    for cache in (data_home() / "hub", None):  # the second is where `hf download` puts it
        with suppress(errors.LocalEntryNotFoundError, errors.HFValidationError):
            if not _missing_files(folder := Path(snapshot_download(repo, cache_dir=cache, **options))):
                return folder
    command = f"hf download {name.replace('@', ' --revision ')} --cache-dir hub"
    advice = f" On a machine with a connection, run `{command}`, and copy the folder hub into {data_home()}."
    return from_hub(name, repo, revision or None, files, advice)


def encoder_revision(name_or_folder: str) -> str | None:
    """The commit that a hub name stands for on this machine. Other encoders have none."""
    if name_or_folder == "random" or Path(name_or_folder).expanduser().is_dir():
        return None
    return locate_encoder(name_or_folder).name


def pinned_encoder(name: str, revision: str | None) -> str:
    return f"{name.partition('@')[0]}@{revision}" if revision else name


def _missing_files(folder: Path) -> list[str]:
    return [pattern for pattern in _HUB_FILES if not any(folder.glob(pattern))]


def _load_saved(folder: Path) -> ImageEncoder:
    record = read_record(folder / _SETTINGS, _SavedEncoder)
    if record.backbone is None:
        backbone: nn.Module = _RandomCNN()
    else:
        from transformers import AutoConfig, AutoModel

        backbone = AutoModel.from_config(AutoConfig.for_model(**record.backbone), trust_remote_code=False)
        _drop_token_pooler(backbone)
    backbone.load_state_dict(load_file(folder / _WEIGHTS))
    return ImageEncoder(backbone, record.preprocessing)


def _load_pretrained(folder: Path) -> ImageEncoder:
    if missing := _missing_files(folder):
        raise ValueError(f"it lacks {', '.join(missing)} (pickles are never read)")
    from transformers import AutoModel, logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()  # or the unused ImageNet classifier is reported at length
    logging.disable_progress_bar()
    try:
        backbone, info = AutoModel.from_pretrained(folder, dtype="float32", output_loading_info=True, **_SAFE)
    finally:
        logging.set_verbosity(verbosity)
    _drop_token_pooler(backbone)
    if untrained := sorted(set(info["missing_keys"]) & set(dict(backbone.named_parameters()))):
        raise ValueError(f"it lacks {len(untrained)} of its model's weights, such as {untrained[0]}")
    settings = json.loads((folder / "preprocessor_config.json").read_text(encoding="utf-8"))
    return ImageEncoder(backbone, _published_preprocessing(settings))


def _drop_token_pooler(backbone: nn.Module) -> None:
    """A vision transformer's pooler is unused here, and absent from classifiers' weights."""
    if hasattr(getattr(backbone, "pooler", None), "dense"):
        backbone.pooler = None  # type: ignore[assignment]


def _published_preprocessing(settings: dict[str, Any]) -> Preprocessing:
    def side(size: Any) -> int:
        return size if isinstance(size, int) else size.get("shortest_edge") or size["height"]

    size, resize = side(settings["size"]), None
    if settings.get("crop_pct") and size < 384:  # ConvNeXt's rule, which ResNet shares
        resize = int(size / settings["crop_pct"])
    elif settings.get("do_center_crop") and settings.get("crop_size"):
        size, resize = side(settings["crop_size"]), max(size, side(settings["crop_size"]))
    mean, std = settings["image_mean"], settings["image_std"]
    return Preprocessing(size, resize, mean, std, settings.get("resample", Image.Resampling.BILINEAR.value))


@in_float32()
def extract_features(
    encoder: ImageEncoder,
    paths: Sequence[str | Path],
    device: str | torch.device = "cpu",
    progress: Callable[[int], object] | None = None,
    out: np.ndarray | None = None,
) -> np.ndarray:
    """Fills `out`, or a new array, with float32 features [paths, F]. `progress` gets each batch's size."""
    features = np.empty((len(paths), encoder.feature_size), np.float32) if out is None else out
    on_cpu = torch.device(device).type == "cpu"
    # A small batch keeps a CPU's activations in its cache.
    batch_size = 4 * torch.get_num_threads() if on_cpu else 128
    model = _folded_copy(encoder).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def load(path: str | Path) -> Tensor:
        return encoder.preprocess(load_image(path))

    with ThreadPoolExecutor(min(os.cpu_count() or 1, 4 if on_cpu else 16)) as pool, torch.inference_mode():
        coming = pool.map(load, paths[:batch_size])
        for start in range(0, len(paths), batch_size):
            pixels = torch.stack(list(coming))
            coming = pool.map(load, paths[start + batch_size : start + 2 * batch_size])
            batch = model(pixels.to(device, memory_format=torch.channels_last))
            features[start : start + len(batch)] = batch.float().cpu().numpy()
            if progress is not None:
                progress(len(batch))
    return features


def _folded_copy(encoder: ImageEncoder) -> ImageEncoder:
    """A copy with each batch norm folded into the convolution before it, if that computes the same."""
    folded = copy.deepcopy(encoder).eval()
    for parent in list(folded.modules()):
        for (name, layer), (next_name, next_layer) in pairwise(list(parent.named_children())):
            if type(layer) is not nn.Conv2d or type(next_layer) is not nn.BatchNorm2d:
                continue
            if layer.out_channels == next_layer.num_features:
                setattr(parent, name, fuse_conv_bn_eval(layer, next_layer))
                setattr(parent, next_name, nn.Identity())
    # Layers that are declared side by side need not run one after the other.
    side = encoder.preprocess.size
    probe = torch.randn(1, 3, side, side, generator=torch.Generator().manual_seed(0))
    expected = encoder(probe)
    return folded if (folded(probe) - expected).norm() <= 1e-2 * expected.norm() else copy.deepcopy(encoder)
