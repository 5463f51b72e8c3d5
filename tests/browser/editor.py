"""One CodeMirror editor in the page, as a user works it."""

from playwright.sync_api import expect

from tests.browser.lab import PATIENCE

VIEW = """editor => [...jupyterapp.shell.widgets("main")]
  .flatMap(({ content }) => (content?.activeCell ? content.widgets : [content]))
  .map((holder) => holder?.editor?.editor)
  .find((view) => view?.dom === editor)"""
SELECT = """(view, [before, after]) => {
  const at = view.state.doc.toString().indexOf(before + after);
  if (at < 0) throw new Error(`no ${before}${after} in the text`);
  view.focus();
  view.dispatch({ selection: { anchor: at + before.length }, scrollIntoView: true });
}"""
AT_CURSOR = """async (view) => {
  await new Promise((drawn) => requestAnimationFrame(() => requestAnimationFrame(drawn)));
  return view.coordsAtPos(view.state.selection.main.head);
}"""
# The look of the first piece of text that holds the word.
LOOK = """(content, word) => {
  const texts = document.createTreeWalker(content, NodeFilter.SHOW_TEXT);
  while (texts.nextNode()) {
    if (!texts.currentNode.data.includes(word)) continue;
    const colorOf = (node) => getComputedStyle(node).color;
    const probe = content.closest(".jp-CodeMirrorEditor").appendChild(document.createElement("i"));
    const kind = ["keyword", "comment", "property", "number", "string", "def"].find((kind) => {
      probe.style.color = `var(--jp-mirror-editor-${kind}-color)`;
      return colorOf(probe) === colorOf(texts.currentNode.parentElement);
    });
    probe.remove();
    return kind ?? "plain";
  }
}"""


def eventually(locator):
    return _Patient(expect(locator))


class _Patient:
    def __init__(self, assertions):
        self.assertions = assertions

    def __getattr__(self, name):
        return lambda *given: getattr(self.assertions, name)(*given, timeout=PATIENCE)


class Editor:
    """That of a file's tab or of a cell. In a `place`, `‸` stands for the cursor."""

    def __init__(self, holder):
        self.page, self.node = holder.page, holder.locator(".cm-editor")
        self.view = self.node.evaluate_handle(VIEW)
        self.errors = self.node.locator(".presk-error")
        self.card = self.page.locator(".presk-card")
        self.choices = self.page.locator(".presk-completions li > :first-child")

    @property
    def text(self):
        return self.view.evaluate("view => view.state.doc.toString()")

    def is_presk(self, expected=True):
        eventually(self.node.and_(self.page.locator(".presk-editor"))).to_have_count(int(expected))
        return self

    def holds(self, text):
        has = "([view, text]) => view.state.doc.toString().includes(text)"
        self.page.wait_for_function(has, arg=[self.view, text])

    def is_at(self, place):
        """Wait until the editor has the focus, and its cursor that place."""
        is_there = """([view, before, after]) => {
          const [{ head }, text] = [view.state.selection.main, view.state.doc.toString()];
          return view.hasFocus && text.endsWith(before, head) && text.startsWith(after, head);
        }"""
        self.page.wait_for_function(is_there, arg=[self.view, *place.split("‸")])

    def go(self, place):
        self.view.evaluate(SELECT, place.split("‸"))
        return self

    def type(self, text):
        """A tab or a line feed is its key."""
        for character in text:
            if key := {"\t": "Tab", "\n": "Enter", "\b": "Backspace"}.get(character):
                self.press(key)
            else:
                self.page.keyboard.type(character)

    def press(self, key):
        self.page.keyboard.press(key)

    def point(self, place):
        """Move the mouse onto the character after the place."""
        self.page.mouse.move(0, 0)
        eventually(self.card).to_have_count(0)
        box = self.go(place).view.evaluate(AT_CURSOR)
        self.page.mouse.move(box["left"] + 3, (box["top"] + box["bottom"]) / 2, steps=2)

    def look(self, word):
        """Which of the theme's colours the word has."""
        return self.node.locator(".cm-content").evaluate(LOOK, word)
