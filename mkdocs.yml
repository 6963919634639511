site_name: gradix
site_description: JAX's programming model on a compiler written in Python
use_directory_urls: false # So that site/index.html can be read from the disk.
exclude_docs: requirements.txt
hooks: [tools/manual.py] # Adds the API reference.

theme:
  name: readthedocs
  highlightjs: false # It would come from the network. Pygments colours the code instead.
  navigation_depth: 2

markdown_extensions:
  - pymdownx.highlight: { noclasses: true }
  - pymdownx.superfences
  - toc: { permalink: true }

validation:
  anchors: warn
  unrecognized_links: warn

nav:
  - index.md
  - installation.md
  - from_jax.md
  - Using gradix:
      - configuration.md
      - debugging.md
      - limits.md
      - numerics.md
      - linear_algebra.md
      - special_functions.md
      - kernels.md
      - interoperability.md
  - Devices:
      - cuda.md
      - sharding.md
      - distributed.md
  - Neural networks:
      - neural_networks.md
      - layers.md
      - optimisers.md
      - struct.md
  - Equations:
      - differential_equations.md
      - stochastic_equations.md
  - Extending:
      - primitives.md
      - libraries.md
      - backends.md
  - The project:
      - performance.md
      - architecture.md
      - development.md
