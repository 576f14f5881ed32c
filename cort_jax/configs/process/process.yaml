# Process rewards, as in arXiv 2607.02869: GSM8K for 5 epochs. Needs the `datasets` extra.
# The prompt, the stop string and the length limit are ours.
model: {name: Qwen/Qwen2.5-0.5B}
data:
  train: "hf:openai/gsm8k?subset=main&split=train"
  eval: "hf:openai/gsm8k?subset=main&split=test"
prompt:
  chat_template: none
  template: "Question: {prompt}\nSolve it step by step, and give the final answer after ####.\nAnswer:"
reward: {kind: process, process_mode: faithful}
credit: {kind: uniform}
rollout: {prompts: 64, group_size: 5, max_new_tokens: 512, temperature: 0.6, stop: ["\nQuestion:"]}
optim: {lr: 1.0e-6}
eval: {every: 117}
parallel: {kind: fsdp}
run: {dir: runs/gsm8k-process, steps: 584, save_every: 117}
