site_name: rlops
site_description: Reinforcement-learning building blocks for TensorFlow
site_dir: out/site
use_directory_urls: false  # So that the site also opens from disk.
strict: true
watch: [rlops]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

# tools/docs_reference.py appends the API reference.
nav:
  - Start:
      - index.md
      - install.md
      - tutorial.md
  - Write your own algorithm:
      - algorithms.md
      - episodes.md
      - replay.md
      - layers.md
      - debugging.md
      - language_models.md
      - world_models.md
      - planning.md
  - Use a ready-made agent:
      - agents.md
      - presets.md
      - environments.md
      - own_agents.md
      - tensor_envs.md
      - actors.md
      - logged_data.md
      - data_files.md
      - judging.md
      - commands.md
      - inspection.md
      - deploying.md
  - Reference:
      - conventions.md
      - migrating.md
      - peers.md
      - backends.md
      - cuda.md
      - numerics.md
      - performance.md
      - architecture.md

hooks:
  - tools/docs_equations.py
  - tools/docs_reference.py

theme:
  name: material
  font: false  # The site fetches nothing from elsewhere.
  features: [content.code.copy, navigation.footer, navigation.top]
extra_css: [styles/site.css]

markdown_extensions:
  - tables
  - toc: {permalink: true, toc_depth: 3}
  - pymdownx.arithmatex: {generic: true}
  - pymdownx.highlight
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: {returns_multiple_items: false, returns_named_value: false}
            docstring_section_style: list
            extensions: [tools/docs_docstrings.py]
            filters: ["!^_", "^__call__$"]
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            line_length: 80
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
