# CoRT on short constrained answers, sized for two CPU cores.
model: {name: HuggingFaceTB/SmolLM2-135M-Instruct}
data:
  train: "builtin:constraints"
  eval: "builtin:constraints?split=eval"
prompt: {system: You are a helpful assistant.}  # shorter than the model's own
reward: {kind: rubric, aggregate: csr}
credit: {kind: cort, ramp_steps: 4}
loss: {kind: grpo, kl_coef: 0.1}  # without KL, responses decay into lists of the required words
rollout: {prompts: 4, group_size: 8, max_new_tokens: 32, temperature: 1.0}
optim: {lr: 2.0e-5, schedule: linear}
run: {dir: runs/cort, steps: 20, save_every: 10}
