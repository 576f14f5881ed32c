"""Hugging Face model folders: finding, reading and writing them."""

import functools
import hashlib
import json
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import snapshot_download, split_state_dict_into_shards_factory, try_to_load_from_cache
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils.tqdm import tqdm
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file
from transformers import AutoTokenizer

from cort_jax.data.chat_template import ChatTemplate
from cort_jax.data.wording import PromptConfig
from cort_jax.errors import UserError
from cort_jax.models.adapters import ADAPTER_CONFIG, ADAPTER_WEIGHTS, Adapter, read_adapter, read_settings
from cort_jax.models.decoder import Decoder
from cort_jax.models.families import MULTIMODAL, read_json, read_spec, text_config
from cort_jax.models.spec import Spec
from cort_jax.models.stored_names import NOT_TEXT, as_stored, is_leftover, own_name, stored_form
from cort_jax.models.weights import build_decoder, tensor_shapes
from cort_jax.terminal import warn_once

_INDEX = "model.safetensors.index.json"
_WEIGHTS = ["model.safetensors", "model*.safetensors", _INDEX]
_WITH_ADAPTER = "+"  # in a fingerprint, between the hashes of a base and of its adapter
_HEAD = "lm_head.weight"
_CONFIGS = ["config.json", "generation_config.json"]
_TOKENIZER = [
    "tokenizer*",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.json",
    "merges.txt",
    "*.jinja",
    "additional_chat_templates/*.jinja",
]


@dataclass(frozen=True)
class ModelFiles:
    """All of a model but its weights, so that a run can be checked before those load."""

    name: str
    folder: Path
    spec: Spec
    tokenizer: Any
    stop_ids: tuple[int, ...]
    adapter_folder: Path | None = None  # if the model is an adapter alone; `folder` is then its base's

    @property
    def vocabulary(self) -> int:
        """How many ids can be sampled. Qwen's embedding table has rows that its tokenizer lacks."""
        return min(self.spec.vocabulary, len(self.tokenizer))


@dataclass(frozen=True)
class Weights:
    """`fingerprint` hashes each tensor's first row, which tells models apart without reading them whole.

    If the model has an `adapter`, `read` gives its weights with that merged in.
    """

    read: Callable[[str], np.ndarray]
    fingerprint: str
    adapter: Adapter | None = None
    without_adapter: "Weights | None" = None


def has_adapter(fingerprint: str) -> bool:
    return _WITH_ADAPTER in fingerprint


def open_spec(name: str, *, classifier: bool = False) -> Spec:
    return read_spec(_fetch_with_base(name, _CONFIGS)[0], classifier=classifier)


def open_model(name: str, *, classifier: bool = False) -> ModelFiles:
    """Reads the configs and the tokenizer of a Hub model or a folder. Either may be a PEFT adapter."""
    folder, adapter_folder = _fetch_with_base(name, _CONFIGS + _TOKENIZER)
    spec = read_spec(folder, classifier=classifier)
    with ExitStack() as stack:
        whole = folder
        if adapter_folder:  # `transformers` reads a tokenizer from one folder
            whole = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            _copy(_small_files(folder, adapter_folder), whole)
        tokenizer = _read_tokenizer(name, whole)
        declared = {*_declared_stops(whole), tokenizer.eos_token_id} - {None}
    stop_ids = ChatTemplate(tokenizer, PromptConfig()).stop_ids(declared)
    return ModelFiles(name, folder, spec, tokenizer, stop_ids, adapter_folder)


def find_file(model: str, name: str) -> Path | None:
    """A file of a Hub model or a folder, if it has one."""
    path = _fetch(model, [*_CONFIGS, name]) / name
    return path if path.is_file() else None


def _read_tokenizer(name: str, folder: Path) -> Any:
    if not any(folder.glob("tokenizer*")):
        raise UserError(f"{name}: there is no tokenizer. Save the model's tokenizer into this folder.")
    try:
        return AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except Exception as error:  # the tokenizers library raises plain Exception
        raise UserError(f"{name}: cannot read the tokenizer ({error}). Save or download it again.") from error


def _declared_stops(folder: Path) -> set[int]:
    """The generation config's ids replace config.json's, which may be a family's stale default."""
    configs = [read_json(folder / file) for file in _CONFIGS if (folder / file).exists()]
    given = [config.get("eos_token_id") for config in (configs[0].get("text_config") or {}, *configs)]
    return set(map(int, np.ravel([ids for ids in given if ids is not None][-1:])))


@contextmanager
def open_weights(model: str, spec: Spec) -> Iterator[Weights]:
    """Opens safetensors weights, single or sharded, and any adapter, and checks their shapes."""
    folder = own_folder = _fetch(model, [*_WEIGHTS, ADAPTER_CONFIG, ADAPTER_WEIGHTS])
    is_adapted = any((folder / name).exists() for name in (ADAPTER_CONFIG, ADAPTER_WEIGHTS))
    if is_adapted and not any((folder / name).exists() for name in _WEIGHTS):
        model, folder = _fetch_base(folder, _WEIGHTS)
    shards = ["model.safetensors"]
    if not (folder / shards[0]).exists() and (folder / _INDEX).exists():
        shards = sorted(set(read_json(folder / _INDEX).get("weight_map", {}).values()))
    with ExitStack() as stack:
        try:
            readers = [stack.enter_context(safe_open(folder / shard, "numpy")) for shard in shards]
        except (OSError, SafetensorError) as error:
            raise UserError(
                f"{model}: cannot read the weights ({error}). Save or download them as safetensors."
            ) from error
        stored = {own_name(name): (reader, name) for reader in readers for name in reader.keys()}  # noqa: SIM118
        shapes = tensor_shapes(replace(spec, lora=None))
        forms = {name: stored_form(spec, name, shape, stored) for name, shape in shapes.items()}
        wanted = {part: shape for form in forms.values() for part, shape in form.shapes.items()}

        def view(name: str) -> Any:
            return stored[name][0].get_slice(stored[name][1])

        for name, shape in wanted.items():
            if (found := tuple(view(name).get_shape()) if name in stored else "missing") != shape:
                raise UserError(
                    f"{model}: config.json needs '{name}' of shape {shape}, but it is {found}. "
                    "Use the config and the weights of one model."
                )

        def read(name: str, adapter: Adapter | None = None) -> np.ndarray:
            return forms[name].join(*(read_stored(part, adapter) for part in forms[name].shapes))

        def read_stored(name: str, adapter: Adapter | None = None) -> np.ndarray:
            tensor = stored[name][0].get_tensor(stored[name][1])
            return adapter.applied(name, tensor) if adapter else tensor

        has_second_head = spec.tied and _HEAD in stored
        if has_second_head and not np.array_equal(read_stored(_HEAD), read("model.embed_tokens.weight")):
            raise UserError(
                f"{model}: config.json ties the embeddings, but '{_HEAD}' differs from them. "
                "Set tie_word_embeddings to false there."
            )
        unused = sorted(name for name in stored.keys() - {*wanted, _HEAD} if not is_leftover(spec, name))
        if others := sum(bool(NOT_TEXT.match(name)) for name in unused):
            warn_once(
                f"{model}: only the text model is loaded. An export will lack the {others:,} other tensors."
            )
        if unused := [name for name in unused if not NOT_TEXT.match(name)]:
            warn_once(
                f"{model}: config.json has no place for {len(unused):,} of the stored tensors, so they are "
                f"not used: {', '.join(map(repr, unused[:5]))}. Check that the two belong to one model."
            )
        weights = Weights(read, _hash(view(name)[:1] for name in sorted(wanted)))
        if is_adapted:
            adapter = read_adapter(own_folder, model, wanted, tied=spec.tied)
            changes = [x[:1] for name in sorted(adapter.factors) for x in adapter.factors[name]]
            changes += [adapter.replaced[name][:1] for name in sorted(adapter.replaced)]
            fingerprint = weights.fingerprint + _WITH_ADAPTER + _hash(changes)
            weights = Weights(functools.partial(read, adapter=adapter), fingerprint, adapter, weights)
        yield weights


def _hash(arrays: Iterable[np.ndarray]) -> str:
    return hashlib.sha256(b"".join(array.astype(np.float32).tobytes() for array in arrays)).hexdigest()


def load_decoder(files: ModelFiles, place: Callable[[np.ndarray], Any], dtype: Any = np.float32) -> Decoder:
    with open_weights(files.name, files.spec) as weights:
        return build_decoder(files.spec, weights.read, place, (dtype, dtype))


def copy_model_files(files: ModelFiles, folder: Path) -> None:
    """Copies the configs and the tokenizer."""
    _copy(_small_files(files.folder, files.adapter_folder), folder)


def _small_files(folder: Path, adapter_folder: Path | None) -> dict[Path, Path]:
    """The configs and the tokenizer, by their place in a model's folder. An adapter's replace its base's."""

    def found(root: Path, patterns: list[str]) -> dict[Path, Path]:
        return {
            path.relative_to(root): path for each in patterns for path in root.glob(each) if path.is_file()
        }

    if adapter_folder is None:
        return found(folder, _CONFIGS + _TOKENIZER)
    has_tokenizer = any((adapter_folder / name).exists() for name in ("tokenizer.json", "vocab.json"))
    inherited = found(folder, _CONFIGS if has_tokenizer else _CONFIGS + _TOKENIZER)
    return inherited | found(adapter_folder, _CONFIGS + _TOKENIZER)


def _copy(files: Mapping[Path, Path], folder: Path) -> None:
    for place, path in files.items():
        (folder / place).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, folder / place)


def write_adapter_files(files: ModelFiles, folder: Path) -> None:
    """The tokenizer, the chat template and the stop tokens that go beside an adapter."""
    copy_model_files(files, folder)
    (folder / "config.json").unlink()  # with it, `transformers` would look for the base's weights here
    path = folder / "generation_config.json"
    settings = read_json(path) if path.exists() else {}
    path.write_text(json.dumps(settings | {"eos_token_id": files.stop_ids}, indent=2))


def write_model(
    files: ModelFiles, tensors: Iterable[tuple[str, np.ndarray]], folder: Path, shard_bytes: int = 5 * 10**9
) -> None:
    """Writes a folder that `transformers` loads. The configs name the tensors' type and the stop tokens."""
    arrays = dict(as_stored(files.spec, tensors))
    copy_model_files(files, folder)
    config = read_json(folder / "config.json")
    if architecture := MULTIMODAL.get(config["model_type"]):  # only its text model was loaded
        stops = {"eos_token_id": config["eos_token_id"]} if "eos_token_id" in config else {}
        # `transformers` 4 reads only the older spelling of RoPE, which version 5 does not write.
        rope = {key: value for key, value in config.get("text_config", {}).items() if key.startswith("rope_")}
        config = rope | text_config(folder).to_diff_dict() | stops | {"architectures": [architecture]}
    config.pop("quantization_config", None)  # MXFP4 was unpacked
    config["dtype"] = config["torch_dtype"] = next(iter(arrays.values())).dtype.name
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    if set(files.stop_ids) != _declared_stops(folder):  # it has learned to end its turns at any of them
        path = next(folder / file for file in reversed(_CONFIGS) if (folder / file).exists())
        path.write_text(json.dumps(read_json(path) | {"eos_token_id": files.stop_ids}, indent=2))
    split = split_state_dict_into_shards_factory(
        arrays,
        get_storage_size=lambda array: array.nbytes,
        filename_pattern="model{suffix}.safetensors",
        max_shard_size=shard_bytes,
    )
    for shard, names in split.filename_to_tensors.items():
        save_file(
            {name: np.ascontiguousarray(arrays[name]) for name in names}, folder / shard, {"format": "pt"}
        )
        shutil.copymode(folder / "config.json", folder / shard)  # safetensors ignores the umask
    if split.is_sharded:
        (folder / _INDEX).write_text(
            json.dumps({"metadata": split.metadata, "weight_map": split.tensor_to_filename})
        )


class _NoBar(tqdm):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs | {"disable": True})


def _fetch_with_base(name: str, patterns: list[str]) -> tuple[Path, Path | None]:
    """The model's folder and None or, for an adapter that needs its base's files, those two folders."""
    folder = _fetch(name, [*patterns, ADAPTER_CONFIG])
    if not (folder / ADAPTER_CONFIG).exists():
        return folder, None
    read_settings(folder)  # so that `cort check` refuses what training would
    if (folder / "config.json").exists() and any(folder.glob("tokenizer*")):
        return folder, None
    return _fetch_base(folder, patterns)[1], folder


def _fetch_base(adapter_folder: Path, patterns: list[str]) -> tuple[str, Path]:
    """The name and the folder of an adapter's base model."""
    settings = read_settings(adapter_folder)
    place = f"{adapter_folder / ADAPTER_CONFIG}: base_model_name_or_path"
    if not (name := settings.get("base_model_name_or_path")) or not isinstance(name, str):
        raise UserError(f"{place} is empty. Set it to the model on which the adapter was trained.")
    try:
        return name, _fetch(name, patterns, settings.get("revision"))
    except UserError as error:
        raise UserError(f"{place}: {error}") from error.__cause__


def _fetch(name: str, patterns: list[str], revision: str | None = None) -> Path:
    if (folder := Path(name).expanduser()).is_dir():
        return folder
    try:
        # The Hub's client draws its bars even when every file is cached.
        cached = any(isinstance(try_to_load_from_cache(name, pattern), str) for pattern in patterns)
        bar = _NoBar if cached else None
        return Path(snapshot_download(name, revision=revision, allow_patterns=patterns, tqdm_class=bar))
    except (OSError, HFValidationError) as error:
        raise UserError(
            f"The model '{name}' is not a folder, and the Hugging Face Hub did not supply it "
            f"({str(error).strip().splitlines()[0]}). Check the name; for a gated model run `hf auth login`."
        ) from error
