"""A tiny model whose few tokens are whole tool calls, so that its random turns make real exchanges."""

import json

from safetensors.numpy import load_file, save_file

from tests.tiny_models import EOS, TOKENS, write_tiny_model
from tests.tiny_tokenizer import make_tokenizer

TEMPLATE = (
    "{% if tools %}<|im_start|>system\n{% for tool in tools %}{{ tool.function.name }}: "
    "{{ tool.function.description }}\n{% endfor %}<|im_end|>\n{% endif %}"
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}"
    "{% for call in message.tool_calls or [] %}<tool_call>{{ call.function | tojson }}</tool_call>"
    "{% endfor %}<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def call(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


SOUND = [call("add", a=1, b=2), call("add", a=5, b="x"), call("guess", word="up"), call("fly")]
BROKEN = "<tool_call>{add}</tool_call>"


def write_tool_model(folder, pieces=(*SOUND, BROKEN), template=TEMPLATE):
    write_tiny_model(
        folder,
        tie_word_embeddings=False,
        vocab_size=TOKENS + len(pieces),
        max_position_embeddings=4096,
        architectures=["LlamaForCausalLM"],
    )
    tokenizer = make_tokenizer(template)
    tokenizer.add_tokens(list(pieces))
    tokenizer.save_pretrained(folder)
    tensors = load_file(folder / "model.safetensors")
    tensors["model.embed_tokens.weight"][:, 0] = 10  # a constant feature, which the head reads as a bias
    head = tensors["lm_head.weight"]
    head *= 0.2
    head[:, 0] = 0
    head[TOKENS:, 0], head[tokenizer.encode("7"), 0], head[EOS, 0] = 3, 3.05, 3.15
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


def add(a: int, b: int) -> int:
    """Adds.

    Args:
        a: One.
        b: Another.
    """
    return a + b


class Game:
    def reset(self, level=0, **_):
        self.guesses = 0
        return f" Level {level}."

    async def guess(self, word: str) -> str:
        """Guesses.

        Args:
            word: A word.
        """
        self.guesses += 1
        return f"{word}:{self.guesses}"

    def get_reward(self):
        return float(self.guesses)


def turns(completions, **_):
    return [0.1 * len(messages) for messages in completions]
