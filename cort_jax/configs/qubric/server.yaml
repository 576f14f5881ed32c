# QUBRIC with the paper's filter and models behind OpenAI-compatible servers. Set the names and addresses.
queries: queries.jsonl
dir: runs/qubric
writer: &strong
  model: Qwen/Qwen3-235B-A22B-Instruct-2507
  url: http://127.0.0.1:8000/v1
teachers:
  - *strong
  - {model: openai/gpt-oss-120b, url: "http://127.0.0.1:8001/v1"}
judge: *strong
policy: Qwen/Qwen2.5-7B-Instruct
filter: {rollouts: 8, low: 0.2, high: 0.5}
