# CoRE (arXiv 2608.09324) on AMC. For the voting baseline add reward.kind=majority.
# This is test-time training: it learns from the questions that it is measured on, never from their answers.
# The 64 votes, the 32 trained responses and the rate are TTRL's; the rest is ours. Needs the `datasets` extra.
model: {name: Qwen/Qwen2.5-Math-1.5B}
data:
  train: "hf:AI-MO/aimo-validation-amc"
  eval: "hf:AI-MO/aimo-validation-amc"
prompt:
  chat_template: none
  template: "{prompt}\nReason step by step, and put the final answer in \\boxed{}.\n"
  max_tokens: 1024
reward: {kind: consensus}
credit: {kind: uniform}
rollout: {prompts: 8, votes: 64, group_size: 32, max_new_tokens: 3072, temperature: 1.0}
optim: {lr: 5.0e-7}
eval: {every: 30, samples: 16, temperature: 0.6}
parallel: {kind: fsdp}
run: {dir: runs/consensus-amc, steps: 300, save_every: 30}
