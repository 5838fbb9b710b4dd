# pip install pre-commit && pre-commit install
repos:
  - repo: local  # the ruff in .venv, so that the hooks and CI agree
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format
        language: system
        types: [python]
