import io
import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest
import yaml
from safetensors.numpy import load_file

import cort_jax
from cort_jax.config import Config, load_config
from tests.doc_pages import PAGES, ROOT, examples, save_files
from tests.engine.plain import relative_error
from tests.tiny_runs import read, saved


@pytest.mark.parametrize("name", ["config", "api"])
def test_the_generated_references_are_current(name):
    reference = runpy.run_path(str(ROOT / "scripts" / f"{name}_reference.py"))["reference"]()
    page = (ROOT / "docs" / f"{name}.md").read_text("utf-8")
    assert page == reference, f"run: python scripts/{name}_reference.py > docs/{name}.md"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_pages_and_headings(page):
    for target, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
        text = (page.parent / (target or page.name)).read_text("utf-8", "replace")
        headings = [
            re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in re.findall(r"(?m)^#+ (.*)", text)
        ]
        assert not anchor or anchor in headings, f"{target}#{anchor}"


def run_examples(page, model, folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.setattr("cort_jax.models.hub._fetch", lambda *_: model)
    monkeypatch.setattr("cort_jax.verifiers.constraints.REGISTERED", registered := {})
    monkeypatch.setattr("cort_jax.verifiers.constraints.own.REGISTERED", registered)
    save_files(page, folder)
    names = {}
    for code in examples(page, "python"):
        exec(code, names)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if examples(page, "python") and page.stem != "extending"],
    ids=lambda page: page.name,
)
def test_the_python_examples_run(page, tiny_model, tmp_path, monkeypatch):
    if page.name == "c2.md":
        pytest.skip("test_c2.py runs it, on the reward model that it trains")
    run_examples(page, tiny_model, tmp_path, monkeypatch)
    assert "cort_jax.train" not in page.read_text("utf-8") or list(tmp_path.glob("runs/*/metrics.jsonl"))


@pytest.mark.parametrize(
    "page", [p for p in PAGES if p.stem not in ("c2", "qubric", "config")], ids=lambda page: page.name
)
def test_the_yaml_examples_load_and_the_keys_exist(page):
    for text in examples(page, "yaml"):
        load_config(yaml.safe_load(text))
    for section, key in re.findall(r"`(\w+)\.(\w+)[`=]", page.read_text("utf-8")):
        if section in Config.model_fields and key not in ("json", "jsonl", "py", "yaml", "md"):
            known = {*Config.model_fields[section].annotation.model_fields}
            assert key in known or (section == "model" and hasattr(cort_jax.Model, key)), f"{section}.{key}"


@pytest.mark.slow
def test_the_guide_to_extending_runs_and_its_loop_ends_with_the_trainers_weights(
    tiny_model, tmp_path, monkeypatch
):
    page = ROOT / "docs" / "extending.md"
    run_examples(page, tiny_model, tmp_path, monkeypatch)
    start, own = (load_file(folder / "model.safetensors") for folder in (tiny_model, tmp_path / "my-model"))
    changes = [
        {name: end[name] - start[name] for name in start} for end in (own, saved(tmp_path / "runs/same"))
    ]
    assert relative_error(*changes) < 0.01  # a float32 weight holds about three digits of so small a change
    rule, loop = (
        next(code for code in examples(page, "python") if mark in code) for mark in ("entropy", "load(")
    )
    assert len(rule.splitlines()) <= 10 and len(loop.splitlines()) <= 30


@pytest.mark.slow
def test_the_tutorial_runs(tiny_model, tmp_path, monkeypatch, cort):
    page = ROOT / "docs" / "tutorial.md"
    monkeypatch.setattr(
        "cort_jax.models.hub._fetch", lambda name, _: tiny_model if "Smol" in name else Path(name)
    )
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"Where is my parcel?\n")))
    save_files(page, tmp_path)
    commands = [shlex.split(line) for line in "".join(examples(page, "sh")).splitlines()]
    assert len(commands) <= 6 and not examples(page, "python")
    # A random model cannot tell substance from a cheat, so its audit does not pass.
    printed = {name: cort(name, *rest, status=int(name == "audit")) for _, name, *rest in commands}
    assert printed["init"] in examples(page, "text")
    assert [line["step"] for line in read(tmp_path / "runs/support/eval.jsonl")] == [0, 5, 10, 15, 20]
    assert "Keep it under 40 words" in (tmp_path / "support-model" / "README.md").read_text("utf-8")
    assert printed["chat"].strip()


def test_packages_import_only_from_those_above_them():
    table = (ROOT / "docs" / "architecture.md").read_text("utf-8").partition("\n## ")[0]
    order = re.findall(r"(?m)^\| `([\w.]+)` \|", table.replace("/", "."))
    packages = {path.parent.name for path in ROOT.glob("cort_jax/*/__init__.py")}
    assert {row.partition(".")[0] for row in order} == packages

    def rank(module):
        """A subpackage with a row of its own takes that row's place."""
        rows = [row for row in order if f"{module}.".startswith(f"{row}.")]
        return order.index(max(rows, key=len)) if rows else -1

    for path in ROOT.glob("cort_jax/*/**/*.py"):
        package = ".".join(path.parent.relative_to(ROOT / "cort_jax").parts)
        used = re.findall(r"(?:from|import) cort_jax\.([\w.]+)", path.read_text("utf-8"))
        assert all(rank(module) <= rank(package) for module in used), path


def test_init_writes_each_shipped_config_and_overwrites_nothing(cort, tmp_path):
    names = [line.split()[0] for line in cort("init", "--list").splitlines()]
    assert {"quickstart", "study", "c2/tiny", "cort/grpo"} <= set(names)
    assert "cort c2 own.yaml" in cort("init", "c2/tiny", "--out", "own.yaml")
    cort("init")
    assert load_config(tmp_path / "config.yaml") == load_config(ROOT / "configs" / "quickstart.yaml")
    assert "already exists" in cort("init", "lora", status=2)
    assert "Did you mean 'lora'" in cort("init", "lara", status=2)
