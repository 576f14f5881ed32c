# A conversation: guess a number in three turns. Sized for a CPU.
data:
  train: "builtin:guessing"
  eval: "builtin:guessing?split=eval&size=96"
rollout:
  environment: "cort_jax.recipes.conversations.guessing:GuessingGame"
  max_new_tokens: 96
optim: {lr: 4.0e-5}
run: {steps: 16}
