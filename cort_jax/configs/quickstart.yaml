# Everyday questions under four house rules, sized for two CPU cores. The recipe and the rate are the defaults.
model: {name: HuggingFaceTB/SmolLM2-135M-Instruct}
data:
  train: "builtin:questions?rules=house"
  eval: "builtin:questions?rules=house&split=eval"
rollout: {max_new_tokens: 40}
run: {dir: runs/quickstart, steps: 12, save_every: 6}
