# Zensical builds the site from this file: `zensical build --strict`, or `zensical serve`.
site_name: nmfcheck_ppl
theme:
  font: false
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: { warn_unknown_params: false, warn_missing_types: false }
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            heading_level: 3
            separate_signature: true
markdown_extensions:
  - tables
  - pymdownx.superfences
nav:
  - index.md
  - choosing.md
  - results.md
  - conclusions.md
  - inputs.md
  - fitting.md
  - after-a-rejection.md
  - catalogues.md
  - bayesian.md
  - own-models.md
  - recipes.md
  - plots.md
  - command-line.md
  - scale.md
  - method.md
  - Measurements:
      - studies/calibration.md
      - studies/paper.md
      - studies/advice.md
      - studies/catalogues.md
      - studies/bayesian.md
      - studies/own-models.md
      - studies/conclusions.md
      - performance.md
  - api.md
  - architecture.md
  - adding-a-family.md
