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
            members_order: source
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - Tutorials:
      - tutorials/example.md
      - tutorials/shipping.md
      - tutorials/python.md
      - tutorials/core.md
      - tutorials/examples.md
  - Guides:
      - guides/own_data.md
      - guides/encoders.md
      - guides/pictures.md
      - guides/own_model.md
      - guides/fixed_network.md
      - guides/predicting.md
      - guides/export.md
      - guides/reviewing.md
      - guides/assumptions.md
      - guides/choosing.md
      - guides/sweeps.md
      - guides/accelerators.md
      - guides/verify.md
      - guides/extending.md
      - guides/kernels.md
      - guides/data.md
  - Theory:
      - theory/method.md
      - theory/gp.md
      - theory/audit.md
  - Results:
      - results/records.md
      - results/encoders.md
      - results/tables.md
      - results/reproductions.md
      - results/gp_reproductions.md
      - results/figures.md
  - Reference:
      - reference/commands.md
      - reference/config.md
      - reference/runs.md
      - API:
          - reference/api/pacbayes_jax.md
          - reference/api/bounds.md
          - reference/api/certificates.md
          - reference/api/models.md
          - reference/api/training.md
          - reference/api/data.md
          - reference/api/gp.md
      - glossary.md
  - architecture.md
