# Questions that need a tool, sized for two CPU cores.
model: {name: ibm-granite/granite-4.0-350m}
data:
  train: "builtin:stock"
  eval: "builtin:stock?split=eval&size=48"
reward: {kind: outcome}
lora: {rank: 16}
rollout:
  tools: ["cort_jax.data.builtin.stock:stock"]
  prompts: 4
  group_size: 8
  max_new_tokens: 96
  max_turns: 3
optim: {lr: 2.0e-4}
run: {dir: runs/tools, steps: 8}
