site_name: tfp_cpe
site_description: Tempered Bayesian neural networks and the cold posterior effect, for Keras 3
site_dir: build/manual
use_directory_urls: false  # So that the pages open from a folder, with no server.
strict: true
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy]

markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true
      slugify: !!python/name:markdown.extensions.toc.slugify_unicode

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_section_style: list
            # Arguments that share a description are listed together, and types stand in the signatures.
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
            extensions: [mkdocs_commands.py]
            filters: ["!^_"]
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_source: false

nav:
  - Tutorial: index.md
  - Concepts: concepts.md
  - How to:
      - Keras layers: layers.md
      - Pretrained networks: pretrained.md
      - Sweeps: sweeps.md
      - fit and explain: fit-explain.md
      - Data: data.md
      - Priors and likelihoods: priors-likelihoods.md
      - Methods: methods.md
      - Deploying: deploying.md
      - Long runs and GPUs: running.md
      - Extending and internals: extending.md
  - Evidence:
      - The papers: papers.md
      - Measurements: measurements.md
  - Reference:
      - The API at a glance: api.md
      - Every function and class: reference.md
      - File formats: formats.md
      - Architecture: architecture.md
