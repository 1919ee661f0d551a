"""MkDocs hooks that lay the site out as the repository is, so that the same links work in both.

The site has the pages under `nav`, and whatever they link to. Source files and the notebook become pages.
"""

import json
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[2]
_SHOWN = (".py", ".yaml", ".ipynb", ".cff")
_LINK = re.compile(r"(?<=\]\()(?!\w+:)[^)#]+")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for file in [file for file in files if file.src_dir == config.docs_dir]:
        files.remove(file)
    waiting, seen = [name.replace(".ipynb.md", ".ipynb") for name in _names_in(config.nav)], set()
    waiting += config.extra_css
    while waiting:
        name = waiting.pop()
        if name in seen or not (ROOT / name).is_file():  # MkDocs reports the link that leads nowhere
            continue
        seen.add(name)
        files.append(File(name, str(ROOT), config.site_dir, config.use_directory_urls))
        if name.endswith((".md", *_SHOWN)):
            text = _as_markdown(ROOT / name)
            waiting += [
                posixpath.normpath(f"{posixpath.dirname(name) or '.'}/{to}") for to in _LINK.findall(text)
            ]
            if name.endswith(_SHOWN):
                files.append(File.generated(config, f"{name}.md", content=text))
    return files


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    """A link to a source file leads to its page, and that page links to the file."""
    markdown = _LINK.sub(lambda to: f"{to[0]}.md" if to[0].endswith(_SHOWN) else to[0], markdown)
    source = posixpath.basename(page.file.src_uri).removesuffix(".md")
    if source.endswith(_SHOWN):
        markdown += f"\n\n[Download {source}]({source})\n"
    return markdown


def _names_in(nav: Any) -> Iterator[str]:
    if isinstance(nav, str):
        yield nav
    else:
        for entry in nav.values() if isinstance(nav, dict) else nav:
            yield from _names_in(entry)


def _as_markdown(path: Path) -> str:
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".md":
        return text
    if path.suffix == ".ipynb":
        cells = [(cell["cell_type"], "".join(cell["source"])) for cell in json.loads(text)["cells"]]
        return "\n\n".join(
            f"```python\n{source}\n```" if kind == "code" else source for kind, source in cells
        )
    language = "python" if path.suffix == ".py" else "yaml"
    return f"# {path.name}\n\n```{language}\n{text}```"
