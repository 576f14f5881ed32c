"""Keys of the `reward` section that were changed from their defaults, but that the reward does not read."""

from collections.abc import Iterator, Mapping, Sequence

from cort_jax.rewards.config import RewardConfig
from cort_jax.section import Section

_KINDS_THAT_READ = {
    **dict.fromkeys(
        ("checkers", "aggregate", "judge", "global_rubric", "alpha", "beta", "loose", "clip"), ("rubric",)
    ),
    **dict.fromkeys(
        ("mix", "confidence_temperature", "use_similarity", "use_confidence", "gate", "std_floor"),
        ("consensus",),
    ),
    "uncheckable": ("rubric",),
    "reading": ("rubric",),
    "checker_seconds": ("rubric",),
    "process_weight": ("hybrid",),
    "process_mode": ("process", "hybrid"),
    "model": ("preference", "classifier"),
    "substance_model": ("substance",),
    "comparisons": ("preference",),
    "verifier_weights": ("verifier",),
}
_UNREAD_BY_SERVER = {"chat_template_args"}, "a server applies its own template. Use reward.judge.request"
_UNREAD_IN_PROCESS = (
    {"key_env", "concurrency", "timeout", "retries"},
    "that is for a server, and without reward.judge.url the judge runs in this process",
)


def changed_keys(section: Section) -> list[str]:
    """A key at its default says nothing, since a run's own config file spells out every key."""
    return list(section.model_dump(exclude_defaults=True))


def unused_reward_settings(reward: RewardConfig, others: Sequence[RewardConfig] = ()) -> dict[str, str]:
    """The reason for each such key. `others` inherit from `reward`, and one of them may read the key."""
    reasons = {
        f"reward.{key}": reason
        for key in changed_keys(reward)
        if (reason := _why_unused(key, reward))
        and all(_why_unused(key, other) or getattr(other, key) != getattr(reward, key) for other in others)
    }
    if reward.judge and "reward.judge" not in reasons:
        unread, reason = _UNREAD_BY_SERVER if reward.judge.url else _UNREAD_IN_PROCESS
        reasons |= {f"reward.judge.{key}": reason for key in changed_keys(reward.judge) if key in unread}
    return reasons


def as_warnings(reasons: Mapping[str, str]) -> Iterator[str]:
    """One sentence for each reason, with all the keys that share it."""
    for reason in dict.fromkeys(reasons.values()):
        keys = [key for key in reasons if reasons[key] == reason]
        yield f"{', '.join(keys)} {'has' if len(keys) == 1 else 'have'} no effect: {reason}."


def _why_unused(key: str, reward: RewardConfig) -> str | None:
    if key in _KINDS_THAT_READ and not reward.kinds & set(_KINDS_THAT_READ[key]):
        readers, kinds = " or ".join(_KINDS_THAT_READ[key]), " + ".join(sorted(reward.kinds)) or reward.kind
        return f"that is for a {readers} reward, and this one is {kinds}"
    if key in ("alpha", "beta") and not reward.global_rubric:
        return "there is no reward.global_rubric to weigh against the row's own"
    if key == "function_seconds" and reward.kind not in ("function", "sum"):
        return "this reward calls no functions"
    if key == "clip" and reward.aggregate != "csr":
        return "only reward.aggregate=csr is clipped"
    if key == "mix" and not reward.use_similarity:
        return "reward.use_similarity is false"
    if key == "confidence_temperature" and not reward.use_confidence:
        return "reward.use_confidence is false"
    return None
