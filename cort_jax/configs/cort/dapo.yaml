# CoRT with DAPO at the paper's settings (arXiv 2607.25659). For its baseline add credit.kind=uniform.
# The length limits are those of a third party's re-run. The data and the number of steps are our choice.
# The data comes from the Hugging Face Hub and needs the datasets extra; docs/ifbench.md has other sets.
model: {name: Qwen/Qwen3-4B}
data:
  train: hf:allenai/IF_multi_constraints_upto5
  eval:
    ifeval: hf:google/IFEval
    ifbench: hf:allenai/IFBench_test
prompt: {max_tokens: 2048, too_long: skip, chat_template_args: {enable_thinking: false}}
reward: {kind: rubric, aggregate: csr, uncheckable: skip, reading: published}
credit: {kind: cort, eta: 0.5, tau: 1.0, bias: 0.0, ramp_steps: 100, missing: uniform}
loss: {kind: dapo}
rollout: {prompts: 64, group_size: 8, max_new_tokens: 4096, temperature: 1.0, top_p: 0.99}
optim: {lr: 1.0e-6}
parallel: {kind: fsdp}
eval: {every: 50}
run: {dir: runs/cort-dapo, steps: 500, save_every: 50}
