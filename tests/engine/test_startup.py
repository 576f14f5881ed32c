import os
import platform
import subprocess
import sys

import pytest

SCRIPT = """
import os, sys
from cort_jax.engine.startup import restart_with_huge_pages

print("started", flush=True)
{}
restart_with_huge_pages()
print(os.environ.get("GLIBC_TUNABLES"), sys.argv[1:], input())
"""
OURS = "glibc.malloc.hugetlb=1"


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other C libraries have no such setting")
@pytest.mark.parametrize(
    ("given", "before", "starts", "seen"),
    [
        ("", "", 2, OURS),
        ("glibc.malloc.arena_max=2", "", 2, f"glibc.malloc.arena_max=2:{OURS}"),
        ("glibc.malloc.hugetlb=0", "", 1, "glibc.malloc.hugetlb=0"),
        ("", "del os.environ['GLIBC_TUNABLES']", 2, None),  # as glibc does for a program with capabilities
        ("", "sys.orig_argv[1:] = ['-m', 'ipykernel_launcher']", 1, ""),
    ],
)
def test_the_command_restarts_at_most_once_and_keeps_its_arguments_and_input(given, before, starts, seen):
    command = [sys.executable, "-c", SCRIPT.format(before), "train", "a b.yaml"]
    environment = os.environ | {"GLIBC_TUNABLES": given}
    done = subprocess.run(command, env=environment, input="Hi", capture_output=True, text=True, timeout=60)
    assert done.stdout.splitlines() == ["started"] * starts + [f"{seen} ['train', 'a b.yaml'] Hi"]
