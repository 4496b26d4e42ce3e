site_name: pacbayes_jax
site_description: Train neural networks in JAX and prove how well they generalise
use_directory_urls: false # So that site/index.html opens from the disk.

theme:
  name: material
  font: false # No web fonts: the site loads nothing from another host.
  features: [content.code.copy, navigation.sections, navigation.footer]

extra:
  generator: false

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_section_style: list
            heading_level: 3
            members_order: source
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - Tutorials:
      - tutorials/python.md
      - tutorials/table.md
      - tutorials/core.md
  - Guides:
      - guides/sweeps.md
      - guides/certify.md
      - guides/own_model.md
      - guides/extending.md
      - guides/own_data.md
      - guides/encoders.md
      - guides/export.md
      - guides/verify.md
      - guides/kernels.md
  - Theory:
      - theory/method.md
      - theory/posteriors.md
      - theory/rates.md
      - theory/gp.md
  - Results:
      - results/reproductions.md
      - results/records.md
      - results/figures.md
  - Reference:
      - reference/commands.md
      - reference/config.md
      - reference/runs.md
      - reference/api.md
      - architecture.md
