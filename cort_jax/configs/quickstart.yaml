# Support tickets under four house rules, sized for two CPU cores. The recipe and the rate are the defaults.
model: {name: HuggingFaceTB/SmolLM2-135M-Instruct}
data:
  train: "builtin:tickets"
  eval: "builtin:tickets?split=eval"
prompt: {system: You are a support agent at an electronics shop.}
rollout: {max_new_tokens: 56}
run: {dir: runs/quickstart, steps: 16, save_every: 8}
