---
site_name: vllm-fleet
site_dir: .site
theme:
  name: material
  font: false # so that a page fetches nothing from elsewhere
  features: [content.code.copy, navigation.footer, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}
markdown_extensions: [pymdownx.highlight, pymdownx.superfences, {toc: {permalink: true}}]
nav:
  - Start: index.md
  - Tutorials: [tutorials/no-gpu.md, tutorials/first-model.md, tutorials/second-machine.md]
  - Set up a machine:
      - machines/spark.md
      - machines/spark-own-image.md
      - machines/two-sparks.md
      - machines/workstation.md
      - machines/docker-host.md
      - machines/proxmox.md
      - machines/source-build.md
      - machines/driver.md
      - machines/p2p.md
  - How to:
      - how-to/serve.md
      - how-to/import.md
      - how-to/recipes.md
      - how-to/adopt.md
      - how-to/clients.md
      - how-to/daily.md
      - how-to/on-demand.md
      - how-to/upgrade.md
      - how-to/tune.md
      - how-to/images.md
      - how-to/gateway.md
      - how-to/monitor.md
      - how-to/offline.md
      - how-to/own-playbooks.md
  - troubleshooting.md
  - How it works:
      - explanation/changes.md
      - explanation/locks.md
      - explanation/memory.md
      - explanation/measuring.md
      - explanation/security.md
      - explanation/performance.md
      - explanation/accuracy.md
      - explanation/tested.md
  - Reference:
      - reference/commands.md
      - reference/keys.md
      - reference/variables.md
      - reference/roles.md
      - reference/findings.md
      - reference/names.md
      - reference/inventory.md
      - reference/runtimes.md
      - reference/models.md
      - reference/health.md
      - reference/node.md
      - reference/limits.md
      - reference/glossary.md
  - Contributing: [contributing/architecture.md, contributing/tests.md]
