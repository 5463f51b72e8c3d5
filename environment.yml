# From the root of a checkout: conda env create -f environment.yml && conda activate presk
name: presk
channels:
  - conda-forge
  - nodefaults
dependencies:
  # The extras are not yet built for a later one.
  - python>=3.11,<3.15
  # Presk compiles kernels as it runs, so the compiler is part of the environment.
  - c-compiler
  - make
  - pip
  # pyproject.toml lists the Python packages.
  - pip:
      - --editable .[all]
