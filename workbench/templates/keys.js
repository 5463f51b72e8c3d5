// JupyterLab takes the arrows and letters that a list or a slider gets as commands on its cells.
function keep(event) {
  const isCommand = event.ctrlKey || event.metaKey || event.altKey || event.key === "Escape";
  if (!isCommand && !(event.shiftKey && event.key === "Enter")) event.stopPropagation();
}

export default {
  render({ el }) {
    // The element is not in its panel yet, and is by the time that a control has the focus.
    const attach = () => el.closest(".presk-panel")?.addEventListener("keydown", keep);
    el.hidden = true;
    document.addEventListener("focusin", attach);
    return () => document.removeEventListener("focusin", attach);
  },
};
