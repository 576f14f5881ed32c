# The default recipe on support tickets under four house rules.
model: {name: HuggingFaceTB/SmolLM2-135M-Instruct}
data:
  train: "builtin:tickets"
  eval: "builtin:tickets?split=eval"
rollout: {max_new_tokens: 72}
run: {dir: runs/tickets, steps: 30}
