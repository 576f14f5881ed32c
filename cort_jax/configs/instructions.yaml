# The default recipe on real instructions with generated constraints, of fourteen kinds that IFEval has.
# `python benchmarks/study_instructions.py` writes its files.
model: {name: HuggingFaceTB/SmolLM2-135M-Instruct}
data: {train: constrained.jsonl, eval: constrained_eval.jsonl}
rollout: {prompts: 8, group_size: 2, max_new_tokens: 96}  # small groups, so that a CPU sees many prompts
run: {dir: runs/instructions, steps: 90, save_every: 15}
