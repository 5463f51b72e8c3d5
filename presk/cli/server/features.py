"""What the server does for each method of the protocol."""

from __future__ import annotations

from typing import Any

from lsprotocol import types
from pygls.exceptions import JsonRpcException, JsonRpcInvalidParams
from pygls.lsp.server import LanguageServer
from pygls.protocol import LanguageServerProtocol, lsp_method

from presk import __version__
from presk.cli.server.answers import Answers, layout_edits
from presk.cli.server.documents import Document, Documents, path_of
from presk.diag import PreskError
from presk.diag.text import printable

_WATCHED = "**/*.psk"


class _Protocol(LanguageServerProtocol):
    """The texts are kept in `Documents`, and not in pygls's workspace."""

    _server: Server

    @lsp_method(types.TEXT_DOCUMENT_DID_OPEN)
    def lsp_text_document__did_open(self, params: types.DidOpenTextDocumentParams) -> None:
        self._server.documents.opened(params.text_document)

    @lsp_method(types.TEXT_DOCUMENT_DID_CHANGE)
    def lsp_text_document__did_change(self, params: types.DidChangeTextDocumentParams) -> None:
        server, named = self._server, params.text_document
        server.documents.changed(server.document(named.uri), named.version, params.content_changes)

    @lsp_method(types.TEXT_DOCUMENT_DID_CLOSE)
    def lsp_text_document__did_close(self, params: types.DidCloseTextDocumentParams) -> None:
        uri = params.text_document.uri
        self._server.documents.closed(uri)
        self._server.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, []))


class Server(LanguageServer):
    def __init__(self) -> None:
        super().__init__("presk", __version__, protocol_cls=_Protocol)
        self.documents = Documents()
        self.is_initialized = False
        completion = types.CompletionOptions(trigger_characters=[".", "\\", "@", "["])
        for method, handler, options in [
            (types.INITIALIZE, _initialize, None),
            (types.INITIALIZED, _watch_files, None),
            (types.TEXT_DOCUMENT_DID_SAVE, _saved, None),
            (types.WORKSPACE_DID_CHANGE_WATCHED_FILES, _files_changed, None),
            (types.TEXT_DOCUMENT_HOVER, _hover, None),
            (types.TEXT_DOCUMENT_DEFINITION, _definition, None),
            (types.TEXT_DOCUMENT_COMPLETION, _completion, completion),
            (types.TEXT_DOCUMENT_FORMATTING, _formatting, None),
        ]:
            self.feature(method, options)(handler)  # type: ignore[type-var]

    @property
    def methods(self) -> set[str]:
        synchronization = (
            types.TEXT_DOCUMENT_DID_OPEN,
            types.TEXT_DOCUMENT_DID_CHANGE,
            types.TEXT_DOCUMENT_DID_CLOSE,
        )
        return {*self.protocol.fm.features, *synchronization, types.SHUTDOWN}

    def document(self, uri: str) -> Document:
        if uri not in self.documents.open:
            raise JsonRpcInvalidParams(f"the document `{uri[:200]}` is not open")
        return self.documents.open[uri]

    def answers(self, uri: str) -> Answers:
        return Answers(self.documents, self.document(uri))

    def publish_next(self) -> None:
        uri, _ = self.documents.due.popitem()
        try:
            diagnostics = self.answers(uri).diagnostics()
        except Exception as error:  # A fault of the checker must not cost the other documents.
            self.log(f"cannot check {uri}: {error!r}")
            diagnostics = []
        params = types.PublishDiagnosticsParams(uri, diagnostics, self.document(uri).version)
        self.text_document_publish_diagnostics(params)

    def publish_all(self) -> None:
        while self.documents.due:
            self.publish_next()

    def log(self, problem: str) -> None:
        self.window_log_message(types.LogMessageParams(types.MessageType.Error, printable(problem)))

    def report_server_error(self, error: Exception, source: Any) -> None:
        self.log(str(error))


def _initialize(ls: Server, params: types.InitializeParams) -> None:
    roots = [*(folder.uri for folder in params.workspace_folders or ()), params.root_uri or ""]
    encoding = types.PositionEncodingKind(ls.workspace.position_encoding).value
    ls.documents = Documents(encoding, next(filter(None, map(path_of, roots)), "."))
    ls.is_initialized = True


def _watch_files(ls: Server, params: types.InitializedParams) -> None:
    workspace = ls.client_capabilities.workspace
    watching = workspace.did_change_watched_files if workspace else None
    if watching and watching.dynamic_registration:
        options = {"watchers": [{"globPattern": _WATCHED}]}
        watch = types.Registration("sources", types.WORKSPACE_DID_CHANGE_WATCHED_FILES, options)
        ls.client_register_capability(types.RegistrationParams([watch]))


def _saved(ls: Server, params: types.DidSaveTextDocumentParams) -> None:
    """For an editor that watches no files, this is when the disk is read again."""
    if document := ls.documents.open.get(params.text_document.uri):
        ls.documents.outdate(document)


def _files_changed(ls: Server, params: types.DidChangeWatchedFilesParams) -> None:
    for change in params.changes:
        ls.documents.outdate_importers(path_of(change.uri))


def _hover(ls: Server, params: types.HoverParams) -> types.Hover | None:
    texts = ls.client_capabilities.text_document
    formats = texts.hover.content_format if texts and texts.hover else None
    as_markdown = next(iter(formats or ()), None) == types.MarkupKind.Markdown
    return ls.answers(params.text_document.uri).hover(params.position, as_markdown=as_markdown)


def _definition(ls: Server, params: types.DefinitionParams) -> types.Location | None:
    return ls.answers(params.text_document.uri).definition(params.position)


def _completion(ls: Server, params: types.CompletionParams) -> types.CompletionList:
    return ls.answers(params.text_document.uri).completions(params.position)


def _formatting(ls: Server, params: types.DocumentFormattingParams) -> list[types.TextEdit]:
    try:
        return layout_edits(ls.document(params.text_document.uri))
    except PreskError as error:
        first = error.found[0]
        where = f"{first.labels[0].span}: " if first.labels else ""
        message = f"cannot format: {where}{first.message}"
        raise JsonRpcException(message, types.LSPErrorCodes.RequestFailed.value) from None
