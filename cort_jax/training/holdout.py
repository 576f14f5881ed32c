"""Which of a run's rows it does not train on: those that it holds back, and those that are in `data.eval`."""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

from cort_jax.config import Config
from cort_jax.data.config import Source
from cort_jax.data.pairs import demonstration, read_pair
from cort_jax.data.rows import Prompt, Row
from cort_jax.data.sources import Data, load_rows
from cort_jax.data.wording import as_messages
from cort_jax.data.writers import write_jsonl
from cort_jax.errors import UserError
from cort_jax.runs.folder import RunFolder
from cort_jax.runs.logs import read_log
from cort_jax.terminal import warn

_FILE = "holdout.json"

# Under `auto`. Prompts are counted once, however many rows have them.
_SHARE = 0.1
_FEWEST_PROMPTS = 8
FEWEST_TO_SPARE = 40
_MOST_ROWS = 64


@dataclass(frozen=True)
class Split:
    """A run stores it, so that it resumes on the same rows whatever its evaluation has become.

    Attributes:
        share: The `data.holdout` that it was made under.
        held_back: Hashes of the questions that are kept for evaluation.
        in_eval: Hashes of the training rows that are left out because a held-out set has them too.
        by_columns: Whether all of a row's columns tell it apart, as they do where an environment reads them.
    """

    share: float | str = 0
    held_back: list[str] = field(default_factory=list)
    in_eval: list[str] = field(default_factory=list)
    by_columns: bool = False

    @classmethod
    def stored_in(cls, folder: RunFolder) -> Self | None:
        """None if there is nothing to resume. A run that stored no split left no row out."""
        if not (folder.is_run() and folder.checkpoints.steps()):
            return None
        return cls(**next(iter(read_log(folder.path / _FILE)), {}))

    def store(self, folder: RunFolder) -> None:
        write_jsonl(folder.path / _FILE, [asdict(self)])

    def question_key(self, row: Row) -> str:
        """Equal for rows that ask the same, under any criteria."""
        return self._key(row, row.base_prompt or _prompt_of(row), [])

    def row_key(self, row: Row) -> str:
        """Equal for rows that show the model the same prompt and criteria."""
        in_prompt = row.rubric_in_prompt or row.base_prompt is not None
        shown = [] if in_prompt else sorted(each.text for each in row.rubric if not each.hidden)
        return self._key(row, _prompt_of(row), shown)

    def _key(self, row: Row, prompt: Prompt | None, criteria: list[str]) -> str:
        parts: list[Any] = [criteria]
        if prompt is not None:
            parts += [(turn["role"], str(turn.get("content")).split()) for turn in as_messages(prompt)]
        if prompt is None or self.by_columns:
            parts += sorted(((str(name), value) for name, value in row.columns.items()), key=lambda x: x[0])
        text = json.dumps(parts, skipkeys=True, default=_as_json)
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    def rows_to_evaluate(self, rows: Sequence[Row]) -> list[Row]:
        """The held-back rows. Each question comes once before any repeats, so that a limit keeps many."""
        places = {key: place for place, key in enumerate(self.held_back)}
        seen: Counter[str] = Counter()
        found = {}
        for row in rows if places else ():
            if (key := self.question_key(row)) in places:
                found[seen[key], places[key]] = row
                seen[key] += 1
        return [found[order] for order in sorted(found)][: _MOST_ROWS if self.share == "auto" else None]


@dataclass(frozen=True)
class DividedRows:
    """`trained_on` has, for each held-out set that shares rows with `training`, the places of those rows."""

    split: Split
    training: list[Row]
    held_out: dict[str, list[Row]]
    trained_on: dict[str, set[str]]


def divide_rows(
    config: Config,
    rows: Sequence[Row],
    sets: Mapping[str, list[Row]],
    say: Callable[[str], None],
    *,
    stored: Split | None = None,
    by_columns: bool = False,
    measures_training: bool = False,
) -> DividedRows:
    """Divides the rows of `data.train`, given those of the held-out `sets`, and says what it did.

    `measures_training` says that the unnamed set is the training rows on purpose, so it takes none away.
    """
    others = {name: [] if measures_training and not name else own for name, own in sets.items()}
    split = stored or _new_split(config, rows, others, say, by_columns)
    if stored and config.data.holdout not in ("auto", stored.share):
        warn(f"data.holdout has no effect on a resumed run, which keeps the rows of {stored.share}.")
    training, held_out = list(rows), dict(sets)
    if held_back := set(split.held_back):
        training = [row for row in rows if split.question_key(row) not in held_back]
        evaluated = split.rows_to_evaluate(rows)
        say(_describe_holdout(len(rows) - len(training), len(rows), [] if sets else evaluated))
        held_out = held_out or ({"": evaluated} if evaluated else {})
    if in_eval := set(split.in_eval):
        left_out = [row for row in training if split.row_key(row) in in_eval]
        training = [row for row in training if split.row_key(row) not in in_eval]
        _check_rows_remain(config, training)
        if left_out:
            say(
                f"{len(left_out):,} of {len(rows):,} training rows are also held-out rows, so they are not "
                f"trained on. The first is {left_out[0].place}."
            )
    trained = set(map(split.row_key, training)) if sets else set()
    trained_on = {}
    for name, own in sets.items():
        if places := {row.place for row in own if split.row_key(row) in trained}:
            trained_on[name] = places
            cause = "the reward reads no labels" if _is_unlabelled(config) else "the run began with them"
            cause = "`eval_rows` is `rows`" if measures_training and not name else cause
            say(
                f"{len(places):,} of the {len(own):,} rows of {f'data.eval.{name}'.rstrip('.')} are also "
                f"trained on, since {cause}. Their figures are not held-out ones."
            )
    return DividedRows(split, training, held_out, trained_on)


def read_source(data: Data, source: Source | None, config: Config) -> tuple[list[Row], list[str]]:
    """Its rows as a run reads them, and the places of those that the transform dropped."""
    layout = config.data.layout_of(source)
    dropped: list[str] = []
    rows = load_rows(
        data,
        columns=layout.columns,
        transform=layout.transform,
        checkers=config.reward.own_checkers(),
        dropped=dropped.append,
        skipping=config.reward.skipping,
    )
    return rows, dropped


def held_back_rows(folder: RunFolder) -> list[Row]:
    """The rows that a run held back and evaluated, read again from its `data.train`. Empty if it had none."""
    split, config = Split.stored_in(folder), folder.config()
    if not (split and split.held_back):
        return []
    if config.data.train is None:
        raise UserError(f"{folder.home} got its rows from Python, and does not store them. Name the data.")
    rows = []
    for name, source in config.data.training_sources.items():
        own, _ = read_source(source.path, source, config)
        rows += [replace(row, source=name) if name else row for row in own]
    if missing := set(split.held_back) - set(map(split.question_key, rows)):
        raise UserError(
            f"data.train no longer has {len(missing):,} of the prompts that {folder.home} held back. "
            "Put them back, or name the data."
        )
    return split.rows_to_evaluate(rows)


def _new_split(
    config: Config,
    rows: Sequence[Row],
    sets: Mapping[str, list[Row]],
    say: Callable[[str], None],
    by_columns: bool,
) -> Split:
    share = config.data.holdout
    split = Split(share, by_columns=by_columns)
    if sets:
        if share not in ("auto", 0):
            warn("data.holdout has no effect, since the run is given held-out rows.")
        evaluated = {split.row_key(row) for own in sets.values() for row in own}
        shared = set() if _is_unlabelled(config) else evaluated.intersection(map(split.row_key, rows))
        return replace(split, in_eval=sorted(shared))
    if share == 0:
        return split
    if share == "auto" and (reason := _why_unmeasurable(config, rows)):
        say(f"No rows are held back, so nothing is evaluated: {reason}.")
        return split

    questions: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        questions[split.question_key(row)].append(row)
    chosen = _choose(questions, share)
    if not chosen and share != "auto":
        raise UserError("data.holdout: the rows have too few prompts to hold any back. Set data.holdout=0.")
    if not chosen:
        say(
            f"No rows are held back, so nothing is evaluated: {len(questions):,} different prompts are too "
            "few to spare. Set data.eval or data.holdout."
        )
    return replace(split, held_back=chosen)


def _choose(questions: Mapping[str, Sequence[Row]], share: float | str) -> list[str]:
    """The questions with the lowest hashes, so that neither the seed nor the rows' order matters."""
    if isinstance(share, str):
        if len(questions) < FEWEST_TO_SPARE:
            return []
        wanted = max(_FEWEST_PROMPTS, round(_SHARE * len(questions)))
    else:
        wanted = max(1, round(share * len(questions)))
    sizes = Counter(row.source for own in questions.values() for row in own)
    taken: Counter[str | None] = Counter()
    chosen: list[str] = []
    for key in sorted(questions):
        is_full = share == "auto" and len(chosen) >= _FEWEST_PROMPTS and taken.total() >= _MOST_ROWS
        if is_full or len(chosen) == wanted:
            break
        after = taken + Counter(row.source for row in questions[key])
        # Each source keeps some of its rows, and by default at least half.
        if all(
            count <= (sizes[name] / 2 if share == "auto" else sizes[name] - 1)
            for name, count in after.items()
        ):
            chosen.append(key)
            taken = after
    return chosen


def _why_unmeasurable(config: Config, rows: Sequence[Row]) -> str | None:
    """Some rewards train without labels, but need them to say how good one response is."""
    reward = config.reward
    if config.objective != "rl":
        return None
    if reward.kind == "none":
        return "there is no reward to measure. Set data.holdout for the quality figures alone"
    if reward.votes and any(row.answer is None for row in rows):
        return "a vote is measured against an `answer`, which rows lack. Set data.eval"
    if "preference" in reward.kinds and any(len(row.responses) != 1 for row in rows):
        return "a win rate is measured against a row's own `response`, which rows lack. Set data.eval"
    return None


def _is_unlabelled(config: Config) -> bool:
    """Whether only a vote trains. Test-time training learns so from the questions that it is measured on."""
    reward = config.reward
    return config.objective == "rl" and reward.votes and len(reward.kinds) == 1 and reward.kind != "sum"


def _check_rows_remain(config: Config, training: Sequence[Row]) -> None:
    sources = {row.source for row in training}
    emptied = [f"data.train.{name}" for name in config.data.weights if name not in sources]
    if emptied or not training:
        raise UserError(
            f"Every row of {emptied[0] if training else 'data.train'} is also in data.eval, and held-out "
            "rows are not trained on. Give data.eval other rows, or leave it out and set data.holdout."
        )


def _describe_holdout(count: int, total: int, evaluated: Sequence[Row]) -> str:
    text = f"Holding back {count:,} of {total:,} rows from training"
    if evaluated:
        text += f", to evaluate on {'them' if len(evaluated) == count else f'{len(evaluated):,} of them'}"
        text += f". The first is {evaluated[0].place}"
    return f"{text}. In a new run, data.holdout=0 trains on all."


def _prompt_of(row: Row) -> Prompt | None:
    """A pair or a demonstration may have its prompt inside its transcripts."""
    if row.targets.keys() & {"chosen", "messages", "completion"} or row.prompt is None:
        for parse in (lambda: read_pair(row).row, lambda: demonstration(row)):
            with suppress(UserError):  # the objective names what is wrong with a row
                return parse().prompt
    return row.prompt


def _as_json(value: Any) -> Any:
    """With no address in it, so that it is the same in every process."""
    return value.tolist() if hasattr(value, "tolist") else type(value).__name__
