"""For MkDocs: add the README, the changelog and the files that pages link to."""

import re
from pathlib import Path
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parent.parent
_OUTSIDE = re.compile(r"\]\(\.\./(?!README)([^)#]+)")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for name, page in (("README.md", "index.md"), ("CHANGELOG.md", "CHANGELOG.md")):
        text = (ROOT / name).read_text(encoding="utf-8")
        text = re.sub(r"\]\((?!http|#|CHANGELOG)", "](../", text).replace("](../docs/", "](")
        files.append(File.generated(config, page, content=text))
    pages = "".join(page.content_string for page in files.documentation_pages())
    for name in set(_OUTSIDE.findall(pages)):
        files.append(File.generated(config, name, abs_src_path=str(ROOT / name)))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    markdown = re.sub(r"^<!--.*-->$", "", markdown, flags=re.M)  # or a table runs into its markers
    return _OUTSIDE.sub(r"](\1", markdown).replace("](../README.md", "](index.md")
