site_name: thermocnn
site_description: Patient-level cross-validated classification of medical thermograms. A research tool, not a medical device.
site_dir: build/site
use_directory_urls: false
strict: true
exclude_docs: "*.py"
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, search.highlight]
markdown_extensions: [tables, pymdownx.superfences, {toc: {permalink: true}}]
validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn
nav:
  - Start:
      - index.md
      - tutorial.md
      - machines.md
  - Data:
      - data.md
      - files.md
      - rendered_images.md
      - tables.md
      - checks.md
      - preprocessing.md
      - regions.md
  - How to:
      - measurements.md
      - choosing_a_model.md
      - studies.md
      - sweeps.md
      - own_models.md
      - results.md
      - report.md
      - reviewer_requests.md
      - prediction.md
      - serving.md
      - python.md
  - Methods:
      - methods.md
      - baselines.md
      - statistics.md
      - performance.md
      - architecture.md
  - Reference:
      - reference/settings.md
      - reference/commands.md
      - reference/api.md
      - reference/outputs.md
