# The default recipe on real instructions with generated constraints, for the IFEval figures of docs/study.md.
# `python benchmarks/study_instructions.py` writes the file of instructions.
model: {name: HuggingFaceTB/SmolLM2-135M-Instruct}
data:
  train: "builtin:constraints?level=full&instructions=instructions.jsonl&size=400"
  eval: "builtin:constraints?level=full&instructions=instructions.jsonl&split=eval&size=32"
rollout: {prompts: 8, group_size: 4, max_new_tokens: 96}
run: {dir: runs/instructions, steps: 30, save_every: 10}
