"""A model that a reward runs in this process."""

import functools

from cort_jax.engine.config import EngineConfig
from cort_jax.engine.devices import Devices
from cort_jax.engine.passes import Passes
from cort_jax.engine.startup import cache_compiles, claim_gpu_memory
from cort_jax.models.decoder import Decoder
from cort_jax.models.hub import load_decoder, open_model


class ScoringModel:
    """Reads the tokenizer at once, and the weights when it first scores."""

    def __init__(self, name: str, engine: EngineConfig, *, classifier: bool = False) -> None:
        claim_gpu_memory()
        cache_compiles()
        self.files = open_model(name, classifier=classifier)
        self._engine = engine
        self._devices = Devices()
        self._passes = Passes(self.files.spec, self.files.vocabulary, engine, self._devices)

    @functools.cached_property
    def _decoder(self) -> Decoder:
        return load_decoder(self.files, self._devices.place, self._engine.compute_type)
