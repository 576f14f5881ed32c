# The public benchmark of docs/study.md: the default recipe on real instructions with generated constraints.
# benchmarks/study_instructions.py writes the instructions. The benchmarks need the `datasets` extra.
model: {name: HuggingFaceTB/SmolLM2-135M-Instruct}
data:
  train: "builtin:constraints?level=full&size=2000&instructions=instructions.jsonl"
  eval:
    ifeval: hf:google/IFEval
    ifbench: hf:allenai/IFBench_test
    questions: "builtin:questions?split=eval"
rollout: {prompts: 16, max_new_tokens: 192}
eval: {max_new_tokens: 512}
run: {dir: runs/instructions, steps: 40}
