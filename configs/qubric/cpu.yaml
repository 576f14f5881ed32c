# QUBRIC with the smallest model that keeps its formats, sized for two CPU cores and 16 GB.
# `python benchmarks/public_data.py arena_hard FOLDER queries.jsonl --count 12` writes the queries.
queries: queries.jsonl
dir: runs/qubric
writer: HuggingFaceTB/SmolLM2-1.7B-Instruct
judge: {model: HuggingFaceTB/SmolLM2-1.7B-Instruct, threshold: 0.87}  # from `cort agreement`; see docs/judges.md
policy: HuggingFaceTB/SmolLM2-135M-Instruct
max_new_tokens: 192
global_rubric: [The response is clearly written.]
points: {per_response: 3, keep: 0.75}
rewrite: {points: 1, attempts: 2}
rubric: {per_kind: 3}
filter: {max_new_tokens: 64}
engine: {cache_tokens: 8192, buckets: 8}
