"""Reading Markdown and HTML as their viewers do, to find text that has become markup."""

from html.parser import HTMLParser

from markdown_it import MarkdownIt


def markdown_text(source):
    """What a reader sees. The only links are to listings, and only one emphasis is ours."""
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(source)
    inline = [child for token in tokens for child in token.children or ()]
    assert "html_block" not in {x.type for x in tokens}
    assert not {x.type for x in inline} & {"html_inline", "image", "strong_open", "s_open"}
    assert all(x.attrs["href"].startswith("listings/") for x in inline if x.type == "link_open")
    emphasized = [inline[k + 1].content for k, x in enumerate(inline) if x.type == "em_open"]
    assert set(emphasized) <= {"probe"}
    return "".join(x.content for x in inline)


class Page(HTMLParser):
    """`text` is what a reader sees, and `scripts` has the text of each script."""

    def __init__(self, html):
        super().__init__()
        self.text, self.scripts = "", []
        self.feed(html)
        self.close()

    def handle_starttag(self, tag, attrs):
        assert dict(attrs).get("src", "data:").startswith("data:"), f"<{tag}> has {attrs}"
        self.scripts += [""] * (tag == "script")

    def handle_endtag(self, tag):
        assert tag != "script" or self.cdata_elem == "script", "a script ends, and none began"

    def handle_data(self, data):
        if self.cdata_elem == "script":
            self.scripts[-1] += data
        else:
            self.text += data
