"""Fills in the instruction that asks for a constraint.

In a template, `{name:noun}` is a number with its noun, or a list of words with "the word(s)" before it.
"""

from typing import Any

from cort_jax.verifiers.constraints.language import LANGUAGES
from cort_jax.verifiers.constraints.units import plural


class _Counted:
    """Formats a number or a list of words so that the noun in the format spec agrees with it."""

    def __init__(self, value: float | list[str]) -> None:
        self.value = value

    def __format__(self, noun: str) -> str:
        if not isinstance(self.value, list):
            number = str(self.value).removesuffix(".0")
            return f"{number} {noun}{'s' * (self.value != 1)}" if noun else number
        *others, last = (f'"{word}"' for word in self.value)
        return f"the {noun}s {', '.join(others)} and {last}" if others else f"the {noun} {last}"


def instruction(check: str, template: str, args: dict[str, Any]) -> str:
    """The sentence for a check with validated arguments."""
    if args.get("num_paragraphs") == 1 and "first_word" in args:
        return f'Start with the word "{args["first_word"]}" and write one paragraph.'
    if check == "combination:repeat_prompt" and args["prompt_to_repeat"].endswith((".", "?", "!")):
        return f'First repeat this word for word, then answer: "{args["prompt_to_repeat"]}"'
    if "unit" in args:
        return _count_instruction(check, template, args)
    if "phrases" in args:
        return template.format(phrases=" or ".join(f'"{phrase}"' for phrase in args["phrases"]))
    if "language" in args:
        args = {"language": LANGUAGES[args["language"]]}
    fields = {name: value if isinstance(value, str) else _Counted(value) for name, value in args.items()}
    return template.format(**fields)


def _count_instruction(check: str, template: str, args: dict[str, Any]) -> str:
    """The template's `{name:unit}` is a number with the noun in the argument `unit`."""
    number = args.get("N", args.get("most"))
    noun = args["unit"] if number == 1 else plural(args["unit"])
    if check == "house:at_most" and number == 0:
        return f"Do not use any {noun}."
    if args.get("least") == number:
        return f"Use exactly {number} {noun}."
    return template.replace(":unit}", f"}} {noun}").format(**args)
