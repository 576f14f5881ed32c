# CoRT's short task with LoRA on SmolLM2-360M, sized for two CPU cores.
model: {name: HuggingFaceTB/SmolLM2-360M-Instruct}
lora: {rank: 16}
data:
  train: "builtin:constraints"
  eval: "builtin:constraints?split=eval"
prompt: {system: You are a helpful assistant.}
credit: {kind: cort, ramp_steps: 2}
loss: {kl_coef: 0.1}
rollout: {prompts: 3, group_size: 6, max_new_tokens: 32}
optim: {lr: 4.0e-4, schedule: linear}
eval: {limit: 64}
engine: {buckets: 8}
run: {dir: runs/lora, steps: 8, save_every: 4}
