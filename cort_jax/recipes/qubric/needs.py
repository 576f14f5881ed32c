"""The fields that each stage reads from the file before it, so that a bad edit is named and not obeyed."""

from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, Field

from cort_jax.data.criteria import parse_rubric
from cort_jax.recipes.stages import PromptField

T = TypeVar("T")

_Some = Annotated[list[T], Field(min_length=1)]
_Responses = Annotated[list[str], Field(min_length=2)]
_Rubric = Annotated[_Some[Any], AfterValidator(lambda value: parse_rubric(value, in_prompt=False))]


class _Point(BaseModel):
    text: str
    teacher: int


class _SupportedPoint(_Point):
    support: float


class _Scenario(BaseModel):
    text: str
    points: list[str]


NEEDS: dict[str, dict[str, Any]] = {
    "points": {"query": PromptField, "responses": _Responses},
    "disagreement": {"query": PromptField, "responses": _Responses, "points": _Some[_Point]},
    "rank": {"disagreement": float},
    "rewrite": {"query": PromptField, "points": _Some[_SupportedPoint]},
    "validate": {"scenarios": _Some[_Scenario]},
    "answers": {"prompt": PromptField},
    "rubric": {"prompt": PromptField, "teacher_response": str, "policy_response": str},
    "filter": {"prompt": PromptField, "rubric": _Rubric},
    "train": {"prompt": PromptField, "rubric": _Rubric},
}
