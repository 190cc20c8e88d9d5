site_name: depthjax
use_directory_urls: false  # so that the built site also opens from disk
hooks: [docs/hooks.py]
exclude_docs: |
  /hooks.py
  __pycache__
theme:
  name: material
  font: false
  features: [navigation.sections, toc.integrate, content.code.copy]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            separate_signature: true
            docstring_section_style: list
            docstring_options: { returns_multiple_items: false, returns_named_value: false }
            filters: ["!^_"]
markdown_extensions: [pymdownx.highlight, pymdownx.superfences, tables, toc]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Start: [index.md, install.md]
  - Tutorials: [tutorial.md, python_tutorial.md]
  - Guides:
      - Experiments: [data.md, tuning.md, runs.md, clusters.md, report.md, measure.md, layers.md]
      - Answers: [compare.md, curves.md, certify.md, advise.md, predict.md, bounds.md, divergence.md]
      - Python: [training.md, library.md]
  - Reference: [config.md, reference.md, intervals.md, theory.md, glossary.md]
  - Results: [claims.md, shift.md, performance.md]
  - Project: [CHANGELOG.md, development.md]
