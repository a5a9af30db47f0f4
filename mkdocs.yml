# `make docs` builds the manual into site/. The pages are in docs/, and docs/site.py adds the rest.
site_name: memlab
site_description: What a neural network memorizes, keeps and forgets
use_directory_urls: false   # so that the links within a page's HTML hold, as they do in the repository
strict: true
hooks: [docs/site.py]

theme:
  name: material
  font: false               # nothing is fetched from elsewhere
  features: [navigation.sections, navigation.footer, content.code.copy, search.highlight]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            show_bases: false
            members_order: source
            separate_signature: true
            show_signature_annotations: true

markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true}

validation:
  links:
    not_found: warn
    anchors: warn
    unrecognized_links: warn
    absolute_links: warn
  nav:
    omitted_files: warn

not_in_nav: |
  /experiments/*/summary.md

nav:
  - README.md
  - Start:
      - docs/tutorial.md
      - docs/python.md
      - docs/data.md
  - Questions:
      - docs/capacity.md
      - docs/bits.md
      - docs/membership.md
      - docs/pretrained.md
      - docs/forgetting.md
      - docs/sweet_spot.md
      - docs/final.md
      - docs/comparisons.md
  - Bring your own:
      - docs/numbers.md
      - docs/extending.md
      - docs/measuring.md
      - docs/logs.md
  - Running:
      - docs/configuration.md
      - docs/dashboards.md
      - docs/clusters.md
      - docs/gpu.md
  - Results:
      - gallery.md
      - docs/reproductions.md
      - docs/performance.md
      - experiments/README.md
  - Reference:
      - reference.md
      - docs/interface.md
      - docs/training.md
      - docs/tasks.md
      - docs/outputs.md
      - docs/figures.md
      - docs/methods.md
      - docs/architecture.md
      - CHANGELOG.md
