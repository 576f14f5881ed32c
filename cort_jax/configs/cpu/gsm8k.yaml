# Outcome rewards on GSM8K with LoRA, sized for two CPU cores. Needs the `datasets` extra.
model: {name: ibm-granite/granite-4.0-350m}
data:
  train: "hf:openai/gsm8k?subset=main&split=train"
  eval: "hf:openai/gsm8k?subset=main&split=test"
reward: {kind: outcome}
lora: {rank: 16}
rollout: {prompts: 8, group_size: 6, max_new_tokens: 256, temperature: 0.8}
optim: {lr: 1.0e-4, schedule: linear}
eval: {limit: 200}
run: {dir: runs/gsm8k, steps: 8}
