"""Every relative link in the manual leads to a file, and to a heading if it names one."""

import re
from collections import Counter
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
CODE_BLOCK = re.compile(r"^ *```.*?^ *```", re.MULTILINE | re.DOTALL)
INLINE_CODE = re.compile(r"`[^`]*`")
LINK = re.compile(r"\]\(\s*([^)\s]+)[^)]*\)")
LINK_DEFINITION = re.compile(r"^\[[^\]]+\]: +(\S+)", re.MULTILINE)
HEADING = re.compile(r"^#{1,6} +(.+?) *$", re.MULTILINE)


def prose(page):
    return CODE_BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them: lower case, no punctuation, hyphens for spaces, and a number on a repeated heading."""
    seen = Counter()
    for heading in HEADING.findall(prose(page)):
        words = LINK.sub("", heading).lower()
        anchor = re.sub(r"[^\w -]", "", words).replace(" ", "-")
        yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
        seen[anchor] += 1


def resolves(link, page):
    url = urlsplit(link)
    if url.scheme or url.netloc:
        return True
    target = page.parent / unquote(url.path) if url.path else page
    if url.fragment and target.suffix == ".md":
        return target.is_file() and unquote(url.fragment) in anchors(target)
    return target.exists()


def broken_links(page):
    text = INLINE_CODE.sub("", prose(page))
    return [link for link in LINK.findall(text) + LINK_DEFINITION.findall(text) if not resolves(link, page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_relative_link_and_anchor_resolves(page):
    assert broken_links(page) == []


def test_a_missing_file_or_heading_is_noticed(tmp_path):
    (tmp_path / "other.md").write_text("# The `--bits` option\n## Twice\n## Twice\n```sh\n# a comment\n```\n")
    (tmp_path / "page.md").write_text(
        "# Here\n"
        "[fine](#here), [fine](other.md#the---bits-option), [`fine`](other.md#twice-1), `[code](x.md)`\n"
        "![picture](gone.png), [a link over\ntwo lines](other.md#a-comment), [nearby](#there)\n"
        "[defined]: gone.md#here\n"
    )
    assert broken_links(tmp_path / "page.md") == ["gone.png", "other.md#a-comment", "#there", "gone.md#here"]
