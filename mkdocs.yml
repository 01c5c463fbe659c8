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
  - Start: index.md
  - Tutorial: guide.md
  - The cold posterior effect: effect.md
  - How to:
      - Find the cause: explain.md
      - Get the best posterior: fit.md
      - Use and deploy a posterior: deploying.md
      - Read a table: tables.md
      - Load data, and augment it: data.md
      - Sweep λ yourself: sweeps.md
      - Pick a method: methods.md
      - Pick a prior and a likelihood: priors-likelihoods.md
      - Build a variational network: layers.md
      - Start from a pretrained network: pretrained.md
      - Run a sampler: sampling.md
      - Use SWAG or Laplace: swag-laplace.md
      - Resume runs, and use a cluster: running.md
      - Use a GPU or Colab: devices.md
      - Add a likelihood, prior or method: extending.md
      - Rerun the papers: reproducing.md
  - Reference:
      - The API at a glance: api.md
      - Every function and class: reference.md
      - Formulas and conventions: conventions.md
      - Metrics: metrics.md
      - File formats: formats.md
      - Architecture: architecture.md
      - Working on the code: development.md
  - Evidence:
      - The papers' claims: results.md
      - Measurements: measurements.md
      - Performance: performance.md
