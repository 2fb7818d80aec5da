site_name: lineal
site_description: Linear regression, all of it, for Python.
use_directory_urls: false # The built pages then open from the disk too.

theme:
  name: material
  font: false # Nothing is fetched, to build the site or to read it.
  features: [content.code.copy, navigation.sections, navigation.footer]
extra_css: [style.css]

markdown_extensions:
  - md_in_html
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 4 }

validation:
  omitted_files: warn
  anchors: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options: { warn_unknown_params: false, warn_missing_types: false }
            extensions: [scripts/reference.py]
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            show_labels: false
            separate_signature: true
            line_length: 90
            heading_level: 3
            group_by_category: false
            members_order: source

nav:
  - index.md
  - Start:
      - choosing.md
      - formulas.md
      - data.md
      - results.md
      - Coming from other tools: coming-from.md
  - Worked analyses:
      - An experiment: analyses/experiment.md
      - A panel: analyses/panel.md
      - A price model: analyses/prices.md
  - Models:
      - models/ols.md
      - models/glm.md
      - models/gls.md
      - models/iv.md
      - models/mixed.md
      - models/gam.md
      - models/robust.md
      - models/quantile.md
      - models/penalised.md
      - models/bayes.md
      - models/pls.md
      - models/local.md
      - models/sgd.md
      - bases.md
  - Inference:
      - standard-errors.md
      - absorb.md
      - event-studies.md
      - surveys.md
      - time.md
      - tests.md
      - diagnostics.md
      - groups.md
  - Deciding:
      - comparing.md
      - prediction.md
      - plots.md
  - Interfaces:
      - command.md
      - scikit-learn.md
      - files.md
      - scale.md
      - processes.md
  - Reference:
      - reference/functions.md
      - reference/fits.md
      - reference/models.md
      - reference/estimators.md
      - accuracy.md
      - coverage.md
      - speed.md
      - model-file.md
      - architecture.md
