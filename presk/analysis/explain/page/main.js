// Builds the page, and shows what the address says.

let shownTab = null;

function refresh() {
  const isNewSelection = readState();
  document.body.dataset.tab = state.tab;
  for (const tab of byId("tabs").children) {
    const isShown = tab.dataset.tab === state.tab;
    tab.setAttribute("aria-selected", isShown);
    tab.tabIndex = isShown ? 0 : -1;
    byId(tab.dataset.tab).hidden = !isShown;
  }
  if (isNewSelection || shownTab !== state.tab) showTrace();
  if (state.tab === "network") showNetwork();
  else if (state.tab === "report") showReport();
  else if (isNewSelection || shownTab !== state.tab) (showSource(), showColumns());
  shownTab = state.tab;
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
addEventListener("keydown", ({ key }) => {
  if (key !== "Escape") return;
  if (byId("hint").hidden) change(NOTHING);
  byId("hint").hidden = true;
});
addEventListener("popstate", refresh);
refresh();
