"""What a server's error means: wait, change the request, give this call up, or stop."""

import random
import re
from collections.abc import Collection, Mapping

from cort_jax.judges.calls import Failure

_NO_CREDIT = re.compile(r"insufficient_quota|billing_(hard_limit|not_active)|credit balance is too low", re.I)
_OVER_CONTEXT = re.compile(r"context.(length|window|size)|maximum (context|model)|request too large", re.I)
_TOO_LONG = re.compile(r"^(?!.*max_\w*tokens).*too (long|large)", re.I)
_UNSUPPORTED = re.compile(
    r"unsupported|n.t support|not (allowed|permitted)|unrecognized|unknown|deprecated|cannot both|instead",
    re.I,
)
_LONGEST_BACKOFF, _LONGEST_REQUESTED_WAIT = 8.0, 120.0


def refused_field(status: int, said: str, sent: Collection[str]) -> str | None:
    """The field of the request that this model does not take, if that is the complaint."""
    if status not in (400, 403, 422):
        return None
    if "logprobs" in sent and re.search(r"log.?prob", said, re.I):
        return "logprobs"
    if not _UNSUPPORTED.search(said):
        # Some servers take only a `top_p` below 1.
        return "top_p" if "top_p" in sent and "top_p" in said else None
    if "max_tokens" in sent and "max_tokens" in said and "max_completion_tokens" in said:
        return "max_tokens"
    # Some models take either of these two but not both, and the temperature matters more.
    return next((name for name in ("top_p", "temperature") if name in sent and name in said), None)


def cause_to_check(status: int, said: str, key_env: str | None) -> str | None:
    """What the user must put right, if no call can succeed until then."""
    if status == 402 or _NO_CREDIT.search(said):
        return "the account's credit"
    if status in (401, 403) and key_env is None:
        return "that this server should have your key, and then send it with reward.judge.key_env=VARIABLE"
    if status in (401, 403):
        return f"the key in {key_env}"
    return "the model's name, and the URL's /v1" if status in (404, 405) else None


def failure_of(status: int, said: str) -> Failure:
    if status == 413 or _OVER_CONTEXT.search(said):
        return "too_long"
    if status in (408, 409, 429) or status >= 500:
        return "unavailable"
    return "too_long" if _TOO_LONG.search(said) else "rejected"


def seconds_to_wait(headers: Mapping[str, str], retries_so_far: int) -> float:
    """What the server asks for, or else exponential backoff with jitter."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        if re.fullmatch(r"\d+(\.\d+)?", asked := headers.get(name, "")):
            return min(float(asked) * unit, _LONGEST_REQUESTED_WAIT)
    return min(0.5 * 2 ** min(retries_so_far, 16), _LONGEST_BACKOFF) * random.uniform(0.75, 1)
