import gc
import http.client
import itertools
import json
import re
import signal
import subprocess
import sys
import time
import tracemalloc
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import jax
import numpy as np
import openai
import pytest
from safetensors.numpy import load_file

import cort_jax
from cort_jax.engine.choose import choose_token
from cort_jax.engine.generator import Generator
from tests.engine import plain
from tests.tiny_runs import ENGINE
from tests.tool_model import SOUND, write_tool_model

HI = [{"role": "user", "content": "Hi"}]
IDS = {"extra_body": {"return_token_ids": True}}
LONG = {"temperature": 100, "max_tokens": 900}  # the stop token is then one in 259


@pytest.fixture(scope="module")
def running(served, tiny_model):
    with served(tiny_model) as pair:
        yield pair


@pytest.fixture
def client(running):
    return running[0]


def chat(client, messages=HI, **settings):
    return client.chat.completions.create(model="any", messages=messages, **{"max_tokens": 40} | settings)


def post(client, body, path="chat/completions", **headers):
    connection = http.client.HTTPConnection(client.base_url.host, client.base_url.port, timeout=60)
    data = json.dumps(body) if isinstance(body, dict) else body
    connection.request("POST", f"/v1/{path}", data, {"Content-Type": "application/json"} | headers)
    return connection


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def test_greedy_replies_are_those_of_generate_whatever_shares_their_batch(client, tiny_model, monkeypatch):
    prompts, rows, record = [f"Question {'1' * size}" for size in range(6)], [], Generator._decode
    expected = cort_jax.load(tiny_model, overrides=ENGINE).sample(prompts, temperature=0, max_new_tokens=40)
    monkeypatch.setattr(
        Generator, "_decode", lambda self, running: rows.append(len(running)) or record(self, running)
    )
    with ThreadPoolExecutor(8) as pool:
        others = [pool.submit(chat, client, top_p=0.5, **LONG | {"max_tokens": 200}) for _ in range(2)]
        replies = list(
            pool.map(lambda text: chat(client, [HI[0] | {"content": text}], temperature=0, **IDS), prompts)
        )
        assert all(each.result().choices for each in others) and max(rows) > 1
    for reply, rollout in zip(replies, expected, strict=True):
        [choice] = reply.choices
        assert (choice.message.content, choice.token_ids) == (rollout.texts[0], rollout.tokens[0])
        assert choice.finish_reason == ("length" if rollout.truncated[0] else "stop")
        assert reply.prompt_token_ids == list(rollout.prompt_tokens)
        assert reply.usage.total_tokens == len(rollout.prompt_tokens) + len(choice.token_ids)


def test_a_stream_adds_up_to_the_whole_reply_for_each_of_n(client):
    settings = {"n": 3, "seed": 5, "temperature": 5, "max_tokens": 70, "logprobs": True}
    whole = chat(client, **settings)
    *chunks, last = chat(client, stream=True, stream_options={"include_usage": True}, **settings)
    assert len({each.message.content for each in whole.choices}) == 3 and len(chunks) > 3
    assert last.usage == whole.usage
    for choice in whole.choices:
        pieces = [each.choices[0] for each in chunks if each.choices[0].index == choice.index]
        assert "".join(each.delta.content for each in pieces) == choice.message.content
        assert [each.finish_reason for each in pieces] == [None] * (len(pieces) - 1) + [choice.finish_reason]
        assert sum(len(each.logprobs.content) for each in pieces) == len(choice.logprobs.content)


@pytest.mark.parametrize("stream", [False, True])
def test_a_stop_string_ends_the_reply_and_is_not_sent(client, stream):
    settings = {"model": "any", "prompt": "Hi", "seed": 1, "temperature": 100, "max_tokens": 60}
    text = client.completions.create(**settings).choices[0].text
    stop = re.findall("[!-~]{2}", text[14:])[0]
    reply = client.completions.create(stop=stop, stream=stream, **settings)
    choices = [each.choices[0] for each in (reply if stream else [reply])]
    assert "".join(each.text for each in choices) == text.partition(stop)[0]
    assert choices[-1].finish_reason == "stop"


def test_log_probabilities_are_those_of_a_plain_pass(client, tiny_model):
    reply = chat(client, seed=2, temperature=2, logprobs=True, top_logprobs=3, **IDS)
    [choice] = reply.choices
    size = len(choice.token_ids)
    batch = plain.padded([(reply.prompt_token_ids, choice.token_ids)], 40, prompts=32)
    expected = plain.logp(load_file(tiny_model / "model.safetensors"), batch, 2.0)[0, :size]
    np.testing.assert_allclose([each.logprob for each in choice.logprobs.content], expected, atol=1e-3)
    for entry in choice.logprobs.content:
        likeliest = [each.logprob for each in entry.top_logprobs]
        assert (
            len(likeliest) == 3
            and likeliest == sorted(likeliest, reverse=True)
            and likeliest[0] >= entry.logprob
        )
    same = client.completions.create(
        model="any", prompt=[reply.prompt_token_ids] * 2, seed=2, temperature=2, max_tokens=40, logprobs=2
    )
    np.testing.assert_allclose(same.choices[0].logprobs.token_logprobs, expected, atol=1e-3)
    assert [each.index for each in same.choices] == [0, 1]


def test_a_requests_own_top_p_draws_what_a_compiled_one_does():
    keys, logits = jax.random.split(jax.random.key(0), 500), np.log(np.float32([0.4, 0.3, 0.15, 0.1, 0.05]))
    compiled = jax.vmap(lambda key: choose_token(key, logits, 0, 0.8))(keys)
    asked = jax.vmap(lambda key, top_p: choose_token(key, logits, 0, top_p))(
        keys, np.full(500, 0.8, np.float32)
    )
    assert compiled.tolist() == asked.tolist() and Counter(asked.tolist()).keys() == {0, 1, 2}


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"{not json", 400, "Invalid JSON"),
        (b"\xff\xfe", 400, "Invalid JSON"),
        (b"[" * 5000, 400, "Invalid JSON"),
        (b'{"messages": [{"role": "user", "content": "\\ud800"}]}', 400, "Invalid JSON"),
        (b'{"messages": [{"role": "user", "content": "a"}], "temperature": NaN}', 400, "temperature"),
        ({"messages": []}, 400, "messages"),
        ({"messages": [{"role": "system", "content": "a"}]}, 400, "nothing to answer"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, 400, "only text"),
        ({"messages": HI, "n": 10**6}, 400, "128"),
        ({"messages": HI, "max_tokens": 10**12}, 400, "context length of 1,024"),
        ({"messages": HI, "presence_penalty": 1}, 400, "presence_penalty"),
        ({"messages": HI, "top_k": 5}, 400, "does not support"),
        ({"messages": HI, "response_format": {"type": "json_object"}}, 400, "response_format"),
        ({"messages": HI, "chat_template_kwargs": {"chat_template": "{{ 1 }}"}}, 400, "no variable"),
        ({"messages": HI, "tools": [{"function": {"name": "f"}}]}, 400, "cannot do tools"),
        ({"messages": [{"role": "user", "content": "a" * 2000}]}, 400, "limit is 1,023 tokens"),
        ({"messages": [{"role": "user", "content": "a" * 2**20}]}, 413, "bytes"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_gets_the_protocols_error_and_the_next_is_served(client, body, status, cause):
    response = post(client, body).getresponse()
    assert response.status == status and cause in json.load(response)["error"]["message"]
    assert chat(client, top_p=0, temperature=1e-30).choices


def test_other_paths_ids_and_origins_are_refused(client, tiny_model):
    assert [each.id for each in client.models.list()] == [tiny_model.name]
    with pytest.raises(openai.NotFoundError):
        client.embeddings.create(model="any", input="a")
    with pytest.raises(openai.BadRequestError, match="id that the model lacks"):
        client.completions.create(model="any", prompt=[10**6])
    assert post(client, {"messages": HI}, Host="example.invalid").getresponse().status == 400
    assert post(client, {"messages": HI}, **{"Content-Type": "text/plain"}).getresponse().status == 400


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_hangs_up_frees_its_rows(running, stream, monkeypatch):
    client, endpoint = running
    tasks, submit, step = [], endpoint.service.submit, Generator.step
    monkeypatch.setattr(endpoint.service, "submit", lambda task: tasks.append(task) or submit(task))
    monkeypatch.setattr(Generator, "step", lambda self: time.sleep(0.2) or step(self))
    connection = post(client, {"messages": HI, "n": 4, "seed": 0, "stream": stream, **LONG})
    wait_until(lambda: tasks and tasks[0].progress)
    connection.close()
    wait_until(lambda: not endpoint.service.load)
    assert tasks[0].is_cancelled and not tasks[0].ended and endpoint.service._generator.idle


def test_past_its_capacity_it_refuses(running, monkeypatch):
    monkeypatch.setattr(running[1].service, "_capacity", 2)
    with pytest.raises(openai.RateLimitError):
        chat(running[0], n=3)


def test_calls_of_tools_are_read_and_can_be_answered_and_a_key_is_checked(served, tmp_path):
    schema = {"type": "object", "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}}}
    tools = [{"type": "function", "function": {"name": "add", "description": "Adds.", "parameters": schema}}]
    with served(write_tool_model(tmp_path, SOUND[:1]), key="secret", context=1024) as (client, _):
        with pytest.raises(openai.AuthenticationError):
            chat(client.with_options(api_key="wrong"))
        settings = {"tools": tools, "n": 4, "seed": 3}
        choice = next(each for each in chat(client, **settings).choices if each.message.tool_calls)
        call = choice.message.tool_calls[0]
        assert (choice.finish_reason, call.function.name) == ("tool_calls", "add")
        assert json.loads(call.function.arguments) == {"a": 1, "b": 2}
        streamed = {each.choices[0].index: each.choices[0] for each in chat(client, stream=True, **settings)}
        assert streamed[choice.index].delta.tool_calls[0].id == call.id
        result = {"role": "tool", "tool_call_id": call.id, "content": "3"}
        reply = chat(client, [*HI, choice.message, result], tools=tools, tool_choice="required", **IDS)
        prompt = cort_jax.load(tmp_path).tokenizer.decode(reply.prompt_token_ids)
        assert '"name": "add"' in prompt and prompt.endswith(
            "tool\n3<|im_end|>\n<|im_start|>assistant\n<tool_call>"
        )


def test_another_address_needs_a_key(cort, tiny_model, monkeypatch):
    monkeypatch.delenv("CORT_SERVE_KEY", raising=False)
    assert "needs a key" in cort("serve", tiny_model, "--host", "0.0.0.0", status=2)


@pytest.mark.slow
def test_the_command_serves_until_it_is_told_to_stop(tiny_model, cort):
    command = [sys.executable, "-m", "cort_jax", "serve", tiny_model, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = re.search(r"http://127\.0\.0\.1:(\d+)/v1", process.stdout.readline())
            assert chat(openai.OpenAI(base_url=url[0], api_key="none")).usage.completion_tokens
            assert "Cannot listen" in cort("serve", tiny_model, "--port", url[1], status=2)
        finally:
            process.send_signal(signal.SIGTERM)
    assert process.returncode == 0


@pytest.mark.slow
def test_bad_and_abandoned_requests_leave_memory_flat(served, tiny_model, monkeypatch):
    monkeypatch.setattr("cort_jax.serving.server.KEEP_ALIVE_SECONDS", 1)  # uvicorn keeps a reset one so long
    oversized = {"messages": [{"role": "user", "content": "a" * 2**20}]}
    bodies = {413: [oversized], 400: [b"{not json", {"messages": HI, "n": 10**6}]}
    bodies[200] = [{"messages": HI, "max_tokens": 2}, {"messages": HI, "n": 4, "stream": True, **LONG}]

    def held_after(rounds):
        for _, (status, own) in itertools.product(range(rounds), bodies.items()):
            for body in own:
                with closing(post(client, body)) as connection, connection.getresponse() as response:
                    assert response.status == status
            wait_until(lambda: not endpoint.service.load)
        time.sleep(1.5)
        gc.collect()
        return np.array([tracemalloc.get_traced_memory()[0], len(jax.live_arrays())])

    with served(tiny_model) as (client, endpoint):
        tracemalloc.start()
        try:
            held = [held_after(40) for _ in range(4)]
        finally:
            tracemalloc.stop()
    grown_bytes, new_arrays = np.diff(held, axis=0).min(0)  # a compile adds to one stretch, and a leak to all
    assert grown_bytes < 40 * 1000 and new_arrays <= 0, held  # one request's objects take several kB
