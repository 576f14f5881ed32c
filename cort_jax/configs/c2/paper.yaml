# C2 at the paper's settings, which are also the defaults. The batch sizes and lengths are ours.
model: {name: Qwen/Qwen3-8B}
data:
  train: "hf:HuggingFaceH4/ultrafeedback_binarized?split=train_prefs[:5000]"
  eval: {held_out: "hf:HuggingFaceH4/ultrafeedback_binarized?split=test_prefs[:500]"}
  too_long: skip
dir: runs/c2-paper
synthesis: {rubrics: 16, extra_rounds: 5, temperature: 1.0, top_p: 0.9}
generator:
  train: {loss: {beta: 0.1}, optim: {lr: 5.0e-7}, run: {epochs: 3}, parallel: {kind: fsdp}}
verifier:
  train: {loss: {kl_coef: 0.01}, optim: {lr: 5.0e-7}, rollout: {group_size: 8}, parallel: {kind: fsdp}}
