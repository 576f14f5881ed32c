"""The base of every config section. Each package defines the sections that it reads."""

from pydantic import BaseModel, ConfigDict


class Section(BaseModel):
    """Immutable settings. A field's docstring is its entry in the config reference."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)
