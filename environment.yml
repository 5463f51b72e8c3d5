# From the root of a checkout: conda env create -f environment.yml && conda activate presk
name: presk
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  # Presk compiles kernels as it runs, so the compiler is part of the environment.
  - c-compiler
  - make
  - pip
  - click>=8.2
  - cython>=3.0
  - filelock>=3.12
  - gmpy2>=2.2
  - mpmath>=1.3
  - msgspec>=0.18
  - numpy>=2.0
  - platformdirs>=4
  - rich>=13
  - ipywidgets>=8
  - jinja2>=3
  - jupyterlab>=4
  - matplotlib-base>=3.8
  - pandas>=2
  - papermill>=2.6
  - pygments>=2.17
  - scipy>=1.11
  - pip:
      - --editable .[all]
