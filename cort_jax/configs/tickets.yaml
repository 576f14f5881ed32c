# The second task of docs/study.md: the default recipe on support tickets under four house rules.
model: {name: HuggingFaceTB/SmolLM2-135M-Instruct}
data:
  train: "builtin:tickets"
  eval: "builtin:tickets?split=eval"
prompt: {system: You are a support agent at an electronics shop.}
rollout: {max_new_tokens: 56}
run: {dir: runs/tickets, steps: 16}
