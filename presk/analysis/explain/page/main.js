// Builds the page, and shows what the address says.

let shownPanel = null;

/** `isReturn` says that the reader has come by Back, Forward or a link, and not by a click. */
function refresh(isReturn = false) {
  const isNewSelection = readState();
  document.body.dataset.tab = state.tab;
  document.body.classList.toggle("selected", Boolean(state.line || state.element));
  for (const tab of byId("tabs").children) {
    const isShown = tab.dataset.tab === state.tab;
    tab.setAttribute("aria-selected", isShown);
    tab.tabIndex = isShown ? 0 : -1;
    byId(tab.dataset.tab).hidden = !isShown;
  }
  const panel = `${state.tab} ${shownDims()}`;
  const isStale = isNewSelection || isReturn || panel !== shownPanel;
  if (isStale) showTrace(isNewSelection && !isReturn);
  if (state.tab === "network") showNetwork(isReturn);
  else if (state.tab === "report") showReport();
  else if (isStale) (showSource(!isReturn), showColumns());
  shownPanel = panel;
}

/** A narrow page has room for either the panel or the stages. */
function showLower(name) {
  document.body.dataset.lower = name;
  for (const button of byId("lower").children) button.ariaPressed = button.value === name;
  if (name === "columns") showColumns();
}

byId("subtitle").textContent = record.document.subtitle;
buildSource();
buildColumns();
buildNetwork();
roving(byId("tabs"), "button", ["ArrowLeft", "ArrowRight"]);
for (const tab of byId("tabs").children) {
  tab.onclick = tab.onfocus = () => change({ tab: tab.dataset.tab });
}
for (const event of ["mouseover", "focusin"]) addEventListener(event, showHint);
addEventListener("keydown", ({ key, target }) => {
  if (key !== "Escape" || target.matches('input[type="text"]')) return;
  if (byId("hint").hidden) change(NOTHING);
  byId("hint").hidden = true;
});
for (const button of byId("lower").children) button.onclick = () => showLower(button.value);
addEventListener("popstate", () => (place.enter(), refresh(true)));
refresh(true);
