# The second task of our study of credit rules: process rewards on two-step word problems.
model: {name: HuggingFaceTB/SmolLM2-135M-Instruct}
data:
  train: "builtin:arithmetic?max_number=12"
  eval: "builtin:arithmetic?max_number=12&split=eval&size=100"
prompt:  # one worked example keeps the responses short
  chat_template: none
  template: |-
    Q: Bo has 6 figs. Bo buys 7 more, then eats 4. How many figs does Bo have now?
    Buys: 6 + 7 = 13
    Eats: 13 - 4 = 9

    Q: {prompt}
    Buys:
reward: {kind: process, process_mode: strict}
loss: {kl_coef: 0.04}
credit: {kind: uniform}
rollout: {prompts: 4, group_size: 8, max_new_tokens: 32, temperature: 0.7, stop: ["\n\n"]}
eval: {every: 2}
run: {dir: runs/study-process, steps: 8}
