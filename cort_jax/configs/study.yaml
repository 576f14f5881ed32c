# The first task of our study of credit rules: six checked criteria on real instructions.
# `python benchmarks/study_instructions.py` writes the file of instructions.
model: {name: HuggingFaceTB/SmolLM2-135M-Instruct}
data:
  train: "builtin:constraints?level=short&instructions=instructions.jsonl"
  eval: "builtin:constraints?level=short&instructions=instructions.jsonl&split=eval&size=64"
prompt: {system: You reply in one short sentence.}
reward: {kind: rubric, aggregate: csr, reading: published}
credit: {kind: uniform, ramp_steps: 2, blend_steps: 2}  # CoRT and MRTPO reach full strength early in a short run
loss: {kl_coef: 0.04}
rollout: {prompts: 4, group_size: 8, max_new_tokens: 64, temperature: 0.8}
eval: {every: 3}
run: {dir: runs/study, steps: 12}
