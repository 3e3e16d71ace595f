site_name: dpjax
site_description: Dirichlet processes and their dependent relatives in JAX
site_dir: .cache/site
strict: true

theme:
  name: readthedocs
  highlightjs: false
extra_css: [style.css]
exclude_docs: |
  *.py
  __pycache__/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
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
            extensions: [docs/api/pytrees.py]
            allow_inspection: false
            filters: ["!^_", "!^requirements$"]
            # One entry of Args may describe several arguments, and types are in the signatures.
            docstring_options:
              warn_unknown_params: false
              warn_missing_types: false
            docstring_section_style: list
            members_order: source
            group_by_category: false
            merge_init_into_class: true
            separate_signature: true
            # The style sheet wraps signatures, so no formatter has to run.
            line_length: 1000
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false

nav:
  - Home: index.md
  - Guides:
      - Stop a simulation: stop-a-simulation.md
      - Follow a stream: follow-a-stream.md
      - Cluster a table: cluster-a-table.md
      - Model a changing distribution: model-a-changing-distribution.md
      - Write a model: write-a-model.md
      - Run a study: run-a-study.md
  - Finding your way:
      - Choosing a model: choosing-a-model.md
      - When to use another tool: other-tools.md
      - Gallery: gallery.md
      - Glossary: glossary.md
  - Learning online:
      - The Dirichlet process: process.md
      - Stopping rules: stopping.md
      - Stopping at a stated accuracy: stated-accuracy.md
      - Simulation output: simulation-output.md
      - MCMC and the posterior bootstrap: mcmc.md
      - Tracking: tracking.md
      - Choosing the forgetting factor: choosing-the-factor.md
      - Change points: change-points.md
      - Online mixtures: online-mixtures.md
  - Tables:
      - Fitting a table: tables.md
      - Its models and scores: table-models.md
  - Mixtures:
      - Models and presets: mixtures.md
      - Weights: weights.md
      - Components: components.md
      - Inference methods: inference.md
      - The posterior: posterior.md
  - Your own model:
      - Programs and subjects: programs.md
      - Random effects on real data: random-effects.md
      - Neural networks: networks.md
  - Covariates and places:
      - Density regression: density-regression.md
      - Kernel and local sticks: gated-sticks.md
      - Probit sticks: probit-sticks.md
      - The order-based process: order-based.md
      - Single-p and spatial: single-p.md
      - The linked base measure: linked-base.md
  - Groups and time:
      - The models compared: groups-and-time.md
      - Hierarchical processes: hierarchical.md
      - The Pólya urn: polya-urn.md
      - Spatial gamma processes: spatial-gamma.md
  - Text and images:
      - Topic models: topics.md
      - Language models: language.md
      - Segmentation: segmentation.md
  - In practice:
      - How long a fit takes: waiting.md
      - Precision and capacity: precision-and-capacity.md
      - Bad input and failure flags: bad-input.md
      - Studies at scale: studies.md
      - Plots: plots.md
      - Saving and the file format: saving.md
      - Benchmarks: benchmarks.md
  - The command line:
      - Commands: command-line.md
      - Input files: input-files.md
  - With your own code:
      - Extending: extending.md
      - Inside other JAX programs: composition.md
      - ArviZ, NumPyro, BlackJAX, optax: interop.md
  - How it works:
      - The paper and the code: paper.md
      - Stopping rules: methods/stopping-rules.md
      - Forgetting and changes: methods/forgetting-and-changes.md
      - Online mixtures: methods/online-mixture-updates.md
      - Samplers for mixtures: methods/mixture-samplers.md
      - Samplers for covariates and places: methods/dependent-samplers.md
      - Samplers for groups and time: methods/group-and-time-samplers.md
      - Samplers for programs and tables: methods/program-samplers.md
      - Samplers for text: methods/text-samplers.md
      - Variational fits: methods/variational-fits.md
      - Segmentation: methods/layered-segmentation.md
  - API reference:
      - What is public: api/index.md
      - dpjax: api/dpjax.md
      - Results: api/results.md
      - dpjax.components: api/components.md
      - dpjax.distributions: api/distributions.md
      - dpjax.images: api/images.md
      - dpjax.inference: api/inference.md
      - dpjax.interop: api/interop.md
      - dpjax.moves: api/moves.md
      - dpjax.plot: api/plot.md
      - dpjax.presets: api/presets.md
      - dpjax.sklearn: api/sklearn.md
      - dpjax.stopping: api/stopping.md
      - dpjax.testing: api/testing.md
      - dpjax.weights: api/weights.md
  - Development:
      - Contributing: contributing.md
