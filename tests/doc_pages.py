import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text("utf-8"))


def save_files(page, folder):
    """Writes the files that the page tells its reader to save."""
    for name, text in re.findall(r"(?ms) as `([\w.]+)`:\n\n```\w+\n(.*?)^```", page.read_text("utf-8")):
        (folder / name).write_text(text, "utf-8")
