version: "2"
run:
  timeout: 10m
  allow-parallel-runners: true
  build-tags: [firecracker, catalog, compat, kubernetes]
linters:
  default: standard
  enable:
    - bodyclose
    - errorlint
    - misspell
    - noctx
    - revive
    - unconvert
    - usetesting
  settings:
    misspell:
      mode: restricted
    usetesting:
      os-mkdir-temp: false
      os-create-temp: false
formatters:
  enable:
    - gofmt
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
