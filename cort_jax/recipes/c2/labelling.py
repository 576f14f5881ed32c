"""`cort prefer`: labels new pairs with a trained reward model."""

from typing import Any

from cort_jax.data.fields import plain_name
from cort_jax.data.layout import Columns
from cort_jax.data.pairs import TIE, Pair, read_pair
from cort_jax.data.sources import Data, read_rows
from cort_jax.data.wording import PromptConfig, prompt_forms
from cort_jax.data.writers import FilePath, to_json, with_results, write_jsonl
from cort_jax.judges.chat import cache_beside
from cort_jax.judges.pairwise import Comparison
from cort_jax.judges.reward_model import judgement_record, open_reward_model
from cort_jax.recipes.c2.evaluation import in_both_orders, picks
from cort_jax.runs.progress import Progress
from cort_jax.verifiers.thinking import visible_text

_LABELS: dict[tuple[str | None, str | None], int] = {("A", "A"): 1, ("B", "B"): 2}
_REPLACED = ("prompt", "chosen", "rejected", "output_1", "output_2", "label")


def prefer(
    data: Data, *, model: FilePath, columns: Columns | None = None, out: FilePath | None = None
) -> list[dict[str, Any]]:
    """Each row as `prompt`, `output_1`, `output_2` and a `label`: 1 or 2 if both orders agree, else `tie`.

    Args:
        data: A path, an `hf:` or `builtin:` source, or dicts. A label that it has is kept as `given_label`.
        model: The folder of a `cort c2` run.
        columns: Maps our field names to the data's own.
        out: A JSONL file for the result, which `objective: dpo` reads as it is.
    """
    pairs = [read_pair(row) for row in read_rows(data, columns, out)]
    cases = [
        Comparison(prompt_forms(pair.row, PromptConfig())[0], *map(visible_text, pair.outputs))
        for pair in pairs
    ]
    with Progress() as progress:
        judge = open_reward_model(model)
        cache_beside(out, judge.chats)
        for chat in judge.chats:
            chat.report = progress.working
        results = in_both_orders(judge, cases)
        progress.usage(judge.chats)
    records = [
        with_results(
            {name: value for name, value in pair.row.columns.items() if plain_name(name) not in _REPLACED},
            {
                "prompt": pair.row.prompt,
                "output_1": _as_given(pair, 0),
                "output_2": _as_given(pair, 1),
                "label": _LABELS.get(picks(judged), TIE),
                **({} if pair.label is None else {"given_label": pair.label}),
                "judgements": [judgement_record(each) for each in judged],
            },
        )
        for pair, judged in zip(pairs, results, strict=True)
    ]
    if out is not None:
        write_jsonl(out, records)
    return to_json(records)


def _as_given(pair: Pair, side: int) -> Any:
    """A reply with tool calls or reasoning stays a list of turns, for the chat template to print."""
    text, turns = pair.outputs[side], pair.row.replies[side]
    return text if text == turns[0]["content"] else turns
