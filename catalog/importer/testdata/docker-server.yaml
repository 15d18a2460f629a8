name: stock
image: acme/stock
type: server
about:
  title: Stock
  description: Counts things.
source:
  project: https://code.acme.test/stock
run:
  env:
    MODE: stdio
config:
  secrets:
    - name: stock.password
      env: STOCK_PASSWORD
  env:
    - name: SHELF
      value: "{{stock.shelf}}"
  parameters:
    properties:
      shelf: {type: string}
    required: [shelf]
