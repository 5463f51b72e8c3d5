// JupyterLab's own packages, from its shared scope. They are here before any other module loads.

const NAMES = [
  "@codemirror/language",
  "@codemirror/state",
  "@codemirror/view",
  "@jupyterlab/apputils",
  "@jupyterlab/codemirror",
  "@jupyterlab/fileeditor",
  "@jupyterlab/launcher",
  "@jupyterlab/notebook",
  "@jupyterlab/services",
  "@jupyterlab/ui-components",
];

export const libraries = {};

export async function load(scope) {
  const one = async (name) => {
    // A second copy would have other classes and tokens, so the one in use is taken.
    const versions = Object.values(scope[name] ?? {});
    const used = versions.find((version) => version.loaded) ?? versions[0];
    libraries[name] = used ? (await used.get())() : {};
  };
  await Promise.all(NAMES.map(one));
}
