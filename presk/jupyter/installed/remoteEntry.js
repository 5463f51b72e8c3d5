// The container that JupyterLab expects of a prebuilt extension. It hands JupyterLab's own
// packages to the modules that `presk.jupyter` serves, so there is nothing to bundle.
(() => {
  let scope;

  async function plugins() {
    const { preskUrl } = JSON.parse(document.getElementById("jupyter-config-data").textContent);
    if (!preskUrl) {
      console.warn("Presk's editor needs the server extension presk.jupyter. Restart Jupyter.");
      return [];
    }
    const { load } = await import(`${preskUrl}/editor/libraries.js`);
    await load(scope);
    return [(await import(`${preskUrl}/editor/plugin.js`)).plugin];
  }

  window._JUPYTERLAB ??= {};
  window._JUPYTERLAB.presk = {
    init(shared) {
      scope = shared;
    },
    async get() {
      const exported = { __esModule: true, default: await plugins() };
      return () => exported;
    },
  };
})();
