# The study of docs/study.md: the default recipe on questions whose answers no reward sees.
model: {name: HuggingFaceTB/SmolLM2-135M-Instruct}
data:
  train: "builtin:questions"
  eval: "builtin:questions?split=eval"
rollout: {max_new_tokens: 40}
run: {dir: runs/questions, steps: 30}
